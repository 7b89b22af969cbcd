/* The UB module against the simulator's rules, with each URMA call failing in turn. */
#include "bench/pattern.h"
#include "control.h"
#include "support/check.h"

#include <urma_api.h>

static uint8_t source[256 * KIB], destination[sizeof source];

static void ignore_line(void *context, mw_log_level level, const char *message)
{
}

static mw_status start(mw_engine *engine)
{
    return mw_engine_create(
        &MW_ENGINE_OPTIONS(.protocol = "ub", .settings = SETTINGS("nics=urma0,urma1")), engine);
}

static mw_status move_and_check(mw_engine engine, mw_peer peer, mw_op op)
{
    static uint64_t seed;
    pattern_fill(op == MW_WRITE ? source : destination, ++seed, 0, sizeof source);
    mw_entry entry = {source, (uintptr_t)destination, sizeof source};
    mw_status status = (op == MW_WRITE ? mw_write : mw_read)(engine, peer, &entry, 1);
    assert_true(status != MW_OK || memcmp(source, destination, sizeof source) == 0);
    return status;
}

/* Whatever fails after the regions are registered must be got round. */
static mw_status live_a_life(void)
{
    mw_engine engines[2] = {0};
    mw_status status = start(&engines[0]);
    status = status ? status : start(&engines[1]);
    status = status ? status : mw_register(engines[0], source, sizeof source, MW_LOCAL_ONLY);
    status = status ? status : mw_register(engines[1], destination, sizeof source, MW_READ_WRITE);
    if (status == MW_OK) {
        mw_engine_info info = MW_ENGINE_INFO;
        mw_peer peer = 0;
        assert_ok(mw_engine_query(engines[1], &info));
        assert_ok(mw_peer_open(engines[0], info.name, &peer));
        assert_ok(move_and_check(engines[0], peer, MW_WRITE));
        assert_ok(move_and_check(engines[0], peer, MW_READ));
        assert_ok(mw_unregister(engines[1], destination, 0, PATIENCE_MS));
        assert_status(move_and_check(engines[0], peer, MW_WRITE), MW_ERR_REMOTE_RANGE);
    } else {
        assert_true(strlen(mw_last_error()) > 20);
    }
    for (size_t i = 0; i < 2; i++)
        mw_engine_destroy(engines[i]);
    return status;
}

TEST(each_call_fails_in_turn_and_nothing_leaks)
{
    static const char *const must_be_reached[] = {
        "urma_init",         "urma_create_context",     "urma_register_seg", "urma_create_jetty",
        "urma_bind_jetty",   "urma_post_jetty_send_wr", "urma_import_seg",   "urma_poll_jfc",
        "urma_modify_jetty", "urma_unregister_seg",     "urma_delete_jfc",   "urma_uninit"};
    unsigned reached = 0;
    /* How many calls a life makes varies, so the end is where several in a row come to none. */
    for (long number = 1, spared = 0; spared < 10; number++) {
        sim_ub_fail_call(number);
        live_a_life();
        const char *failed = sim_ub_failed_call();
        spared = failed ? 0 : spared + 1;
        for (size_t i = 0; failed && i < COUNT_OF(must_be_reached); i++)
            reached |= (unsigned)(strcmp(failed, must_be_reached[i]) == 0) << i;
        if (sim_ub_live_objects() != 0)
            fail_msg("%ld objects leak when call %ld, %s, fails", sim_ub_live_objects(), number,
                     failed);
    }
    sim_ub_fail_call(0);
    assert_int_equal(reached, (1U << COUNT_OF(must_be_reached)) - 1);
}

TEST(urma_runs_until_the_last_engine_has_gone)
{
    mw_engine first = 0;
    assert_ok(start(&first));
    assert_ok(live_a_life());
    assert_ok(mw_register(first, source, sizeof source, MW_READ_WRITE));
    assert_int_equal(urma_init(&(urma_init_attr_t){0}), URMA_EEXIST);
    assert_ok(mw_engine_destroy(first));
    assert_int_equal(sim_ub_live_objects(), 0);
}

TEST(urma_is_left_running_if_the_program_started_it)
{
    assert_int_equal(urma_init(&(urma_init_attr_t){0}), URMA_SUCCESS);
    assert_ok(live_a_life());
    assert_int_equal(urma_init(&(urma_init_attr_t){0}), URMA_EEXIST);
    assert_int_equal(urma_uninit(), URMA_SUCCESS);
}

int main(void)
{
    mw_set_log_sink(ignore_line, NULL);
    return run_all_tests("ub");
}
