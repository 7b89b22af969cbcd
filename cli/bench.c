/* moonwire bench. */
#include "bench/workloads.h"
#include "cli.h"

#include <stdlib.h>
#include <string.h>

static bool run_initiator(const bench_options *options, const trace *prompts, const char *target)
{
    static results measured;
    arena memory;
    bool succeeded = arena_open(&memory, options, target) &&
                     (options->model ? replay_prompts(&memory, prompts, &measured)
                                     : move_blocks(&memory, &measured)) &&
                     print_report(&memory, &measured);
    arena_close(&memory);
    return succeeded;
}

static bool run_both(const bench_options *options, const trace *prompts)
{
    own_target target;
    if (!start_own_target(options, &target))
        return false;
    bool succeeded = run_initiator(options, prompts, target.name);
    stop_own_target(&target);
    return succeeded;
}

int command_bench(int argc, char **argv)
{
    bench_options options;
    int exit_status = 0;
    if (!parse_bench_options(argc, argv, &options, &exit_status))
        return exit_status;
    if (options.mode && strcmp(options.mode, "target") == 0)
        return run_target(&options) ? EXIT_SUCCESS : EXIT_FAILURE;

    trace prompts;
    bool succeeded = trace_load(&prompts, options.trace, (size_t)options.requests) &&
                     (options.mode ? run_initiator(&options, &prompts, options.segment_id)
                                   : run_both(&options, &prompts));
    trace_free(&prompts);
    return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
