/* What the conformance suite cannot show of gpu_ipc: when handles are opened and closed, and what
 * happens when they cannot be. Usage: with-sim VENDOR test_gpu_ipc_VENDOR VENDOR */
#include "gpu_ipc/rig.h"

#include <stdatomic.h>

static atomic_int staging_warnings;

static void count_warning(void *context, mw_log_level level, const char *line)
{
    staging_warnings += strstr(line, "staged through the host") != NULL;
}

int take_staging_warnings(void)
{
    return atomic_exchange(&staging_warnings, 0);
}

mw_peer open_second(const pair *p, const char *wanted, const char *name, mw_engine *engine)
{
    mw_peer peer = 0;
    if (!*engine)
        assert_ok(mw_engine_create(&MW_ENGINE_OPTIONS(.protocol = wanted), engine));
    assert_ok(mw_register(*engine, p->base, p->bytes, MW_LOCAL_ONLY));
    assert_ok(mw_peer_open(*engine, name, &peer));
    return peer;
}

int main(int argc, char **argv)
{
    become_target_if_asked(argc, argv);
    if (argc != 2) {
        fprintf(stderr, "usage: %s VENDOR\n", argv[0]);
        return EXIT_FAILURE;
    }
    snprintf(usual_habits.vendor, sizeof usual_habits.vendor, "%s", argv[1]);
    protocol = "gpu_ipc";
    mw_set_log_sink(count_warning, NULL);
    return run_all_tests("gpu_ipc");
}
