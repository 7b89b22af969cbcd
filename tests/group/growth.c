/* Ranks that join, replace others, and are deactivated. */
#include "group/rig/stage.h"

static void check_outsider(const cue *told)
{
    mw_group_info info = my_info();
    assert_false(info.is_active);
    assert_int_equal(info.extent, stage.ranks);
    assert_int_equal(info.capacity, stage.capacity);
    for (mw_call_kind kind = MW_BARRIER; kind <= MW_ALL_TO_ALL; kind++)
        succeed(message(kind, me.rank, kind, 1000));
}

static void knock(const cue *told)
{
    assert_status(mw_group_join(me.group, 50), MW_PENDING);
}

GROUP_TEST(a_group_grows_only_when_an_active_rank_says_so)
{
    rank_set all = FOUND(.ranks = 2, .capacity = 6);
    bring_in(4, 4);
    PERFORM(ONE(4), check_outsider, 0);
    PERFORM(ONE(4), knock, 0);
    PERFORM(all, work_among, .ranks = all);
    PERFORM(ONE(4), knock, 0);
    admit(4, 4, 1);
    all |= ONE(4);
    PERFORM(all, work_among, .ranks = all);
    fill_slot(2, 4);
    all |= ONE(2);
    PERFORM(all, work_among, .ranks = all);
}

GROUP_TEST(every_rank_may_activate_the_same_newcomers)
{
    rank_set founders = FOUND(.ranks = 3, .capacity = 5);
    rank_set newcomers = ONE(3) | ONE(4);
    for_each_rank(rank, newcomers) bring_in(rank, rank);
    BEGIN(newcomers, join, .status = MW_OK);
    PERFORM(founders, await_state, .ranks = newcomers, .number = MW_SLOT_WAITING);
    PERFORM(founders, activate, .ranks = newcomers);
    await(newcomers);
    PERFORM(FIRST(5), work_among, .ranks = FIRST(5));
}

GROUP_TEST(activating_a_slot_where_nobody_waits_changes_nothing)
{
    rank_set all = FOUND(.ranks = 2, .capacity = 4);
    bring_in(2, 2);
    PERFORM(ONE(2), knock, 0);
    PERFORM(ONE(0), await_state, .ranks = ONE(2), .number = MW_SLOT_WAITING);
    PERFORM(ONE(0), activate, .ranks = ONE(2) | ONE(3), .status = MW_ERR_CONFLICT);
    PERFORM(ONE(2), activate, .ranks = ONE(2), .status = MW_ERR_INACTIVE);
    PERFORM(ONE(2), deactivate, .ranks = ONE(1), .status = MW_ERR_INACTIVE);
    PERFORM(all, work_among, .ranks = all);
}

GROUP_TEST(a_rank_that_dies_while_it_waits_frees_its_slot)
{
    rank_set all = FOUND(.ranks = 2, .capacity = 3);
    bring_in(2, 2);
    BEGIN(ONE(2), join, 0);
    PERFORM(all, await_state, .ranks = ONE(2), .number = MW_SLOT_WAITING);
    PERFORM(all, work_among, .ranks = all);
    kill_process(2, SIGKILL);
    PERFORM(all, await_state, .ranks = ONE(2), .number = MW_SLOT_VACANT);
    fill_slot(2, 0);
    PERFORM(FIRST(3), work_among, .ranks = FIRST(3));
}

GROUP_TEST(a_replacement_waits_until_its_slot_is_free)
{
    rank_set all = FOUND(.ranks = 3);
    bring_in(NEWCOMER, 2);
    PERFORM(ONE(NEWCOMER), knock, 0);
    PERFORM(all, work_among, .ranks = all);
    BEGIN(ONE(NEWCOMER), join, .status = MW_OK);
    kill_process(2, SIGKILL);
    PERFORM(FIRST(2), outlive, .trial = roll_call(64), .ranks = ONE(2));
    PERFORM(ONE(1), await_state, .ranks = ONE(2), .number = MW_SLOT_WAITING);
    PERFORM(ONE(1), activate, .ranks = ONE(2));
    await(ONE(NEWCOMER));
    PERFORM(FIRST(2) | ONE(NEWCOMER), work_among, .ranks = all);
}

/* The hint would say that the output leaves the slot out, and it does not. */
GROUP_TEST(a_rank_can_be_replaced_between_two_calls)
{
    rank_set all = FOUND(.ranks = 3);
    PERFORM(all, work_among, .ranks = all);
    kill_process(1, SIGKILL);
    fill_slot(1, 2);
    PERFORM(all, work_among, .ranks = all);
    BEGIN(ONE(2), make_call, .trial = message(MW_SEND, 1, 1, MIB));
    PERFORM(ONE(1), make_call, .trial = message(MW_RECEIVE, 2, 1, MIB));
    await(ONE(2));
}

static void check_dropped(const cue *told)
{
    assert_eventually(!my_info().is_active);
    assert_status(try(roll_call(64)), MW_ERR_INACTIVE);
    assert_status(try(message(MW_SEND, 0, 1, 64)), MW_ERR_INACTIVE);
}

GROUP_TEST(a_deactivated_rank_is_told_and_may_join_again)
{
    rank_set all = FOUND(.ranks = 3);
    for (int turn = 0; turn < 3; turn++) {
        int leaver = 1 + turn % 2;
        rank_set rest = all & ~ONE(leaver);
        PERFORM(ONE(leaver), start_alone, .trial = roll_call(MIB));
        PERFORM(turn == 2 ? ONE(leaver) : rest, deactivate, .ranks = ONE(leaver));
        PERFORM(ONE(leaver), conclude_held, .status = MW_ERR_INACTIVE);
        PERFORM(ONE(leaver), check_dropped, 0);
        if (turn == 2) /* until the others have heard, its last call rightly clashes with theirs */
            PERFORM(rest, await_state, .ranks = ONE(leaver), .number = MW_SLOT_VACANT);
        PERFORM(rest, work_among, .ranks = rest);
        admit(leaver, leaver, 0);
        PERFORM(all, work_among, .ranks = all);
    }
}

static void give_up_call(const cue *told)
{
    start_alone(told);
    assert_ok(mw_work_release(held->work));
    discard(held);
}

GROUP_TEST(a_newcomer_is_in_step_even_if_its_first_call_is_given_up)
{
    trial first = roll_call(MIB); /* too long to succeed without the rank that gives up */
    for (int quitter = 0; quitter < 2; quitter++) {
        PERFORM(FOUND(.ranks = 1, .capacity = 2), work_among, .ranks = ONE(0));
        fill_slot(1, 0);
        PERFORM(ONE(quitter), give_up_call, .trial = first);
        PERFORM(ONE(!quitter), make_call, .trial = first, .status = MW_ERR_CANCELLED);
        PERFORM(FIRST(2), work_among, .ranks = FIRST(2));
        assert_int_equal(dismiss_all(state), 0);
    }
}

static void count_on(const cue *told)
{
    me.active = told->ranks;
}

GROUP_TEST(a_newcomer_joins_the_call_that_its_sponsor_is_waiting_in)
{
    rank_set founders = FOUND(.ranks = 2, .capacity = 3);
    PERFORM(founders, work_among, .ranks = founders);
    PERFORM(ONE(0), start_alone, .trial = roll_call(MIB));
    fill_slot(2, 0);
    await_masks(FIRST(3), FIRST(3));
    PERFORM(FIRST(3), count_on, .ranks = FIRST(3));
    PERFORM(ONE(1) | ONE(2), make_call, .trial = roll_call(MIB));
    PERFORM(ONE(0), conclude_held, .status = MW_OK);
    PERFORM(FIRST(3), work_among, .ranks = FIRST(3));
}

GROUP_TEST(the_last_ranks_are_told_when_all_are_deactivated)
{
    rank_set all = FOUND(.ranks = 2, .has_keeper = true);
    PERFORM(ONE(0), deactivate, .ranks = all);
    PERFORM(ONE(1), check_dropped, 0);
}

/* Sums ones until the newcomer is among them, which all must see in the same call. */
static void count_heads(const cue *told)
{
    if (!my_info().is_active)
        assert_ok(mw_group_join(me.group, MW_FOREVER));
    int32_t heads = 0;
    while (heads != told->number) {
        mw_slot_state states[MOST_RANKS];
        int newcomer = (int)told->number - 1;
        assert_ok(mw_group_slots(me.group, states, me.capacity));
        if (me.rank == newcomer - 1 && states[newcomer] == MW_SLOT_WAITING)
            assert_ok(mw_group_activate(me.group, &newcomer, 1));
        assert_ok(mw_group_run(me.group, &MW_CALL(.kind = MW_ALL_REDUCE, .type = MW_INT32,
                                                  .reduction = MW_SUM, .input = &(int32_t){1},
                                                  .output = &heads, .count = 1)));
        assert_in_range(heads, told->number - 1, told->number);
    }
}

GROUP_TEST(ranks_join_a_group_that_never_rests)
{
    FOUND(.ranks = 1, .capacity = 6);
    for (int rank = 1; rank < 6; rank++) {
        bring_in(rank, rank);
        PERFORM(FIRST(rank + 1), count_heads, .number = rank + 1);
    }
    PERFORM(FIRST(6), work_among, .ranks = FIRST(6));
}

GROUP_TEST(a_rank_that_expects_another_capacity_cannot_join)
{
    rank_set all = FOUND(.ranks = 2, .capacity = 3);
    stage.capacity = 4;
    bring_in(2, 2);
    PERFORM(ONE(2), join, .status = MW_ERR_MISMATCH);
    PERFORM(all, work_among, .ranks = all);
}
