/* Rails that fail or are slow, and what becomes of their work and of everybody else's. */
#include "rails/engines.h"

static void lose_requests_longer_than(uint32_t bytes, mw_op op)
{
    for (unsigned i = 0; i < model.nic_count; i++)
        model.nics[i].longest_to_pass[op] = bytes;
}

MODEL_TEST(a_path_that_drops_full_packets_in_either_direction_is_never_used)
{
    model.nic_count = 2;
    for (mw_op op = MW_READ; op <= MW_WRITE; op++) {
        lose_requests_longer_than(1024, op);
        connect_with("auto", SETTINGS("rail_timeout=50ms"));
        assert_true(is_over("tcp"));
        move_and_check(op, MIB);
        assert_ok(mw_engine_destroy(engines[0]));
        assert_ok(mw_engine_destroy(engines[1]));
        lose_requests_longer_than(0, op);
    }
}

MODEL_TEST(a_transfer_does_not_wait_out_each_rail_in_turn_when_all_break)
{
    model.nic_count = 16;
    connect_with("auto", SETTINGS("rail_timeout=300ms", "connect_timeout=1", "stall_timeout=4"));
    assert_eventually(model.chains == model.nic_count); /* their probes */
    lose_requests_longer_than(1024, MW_WRITE);
    move_and_check(MW_WRITE, 32 * KIB);
    assert_true(is_over("tcp"));
}

MODEL_TEST(rails_that_pass_their_probes_but_carry_no_data_are_given_up)
{
    model.nic_count = 2;
    lose_requests_longer_than(64 * KIB, MW_WRITE);
    connect_with("auto", SETTINGS("rail_timeout=200ms", "slice_size=128K", "stall_timeout=5"));
    assert_true(is_over("model"));
    move_and_check(MW_WRITE, 128 * KIB);
    assert_true(is_over("tcp"));
}
