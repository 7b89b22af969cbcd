/* Ranks that do not make the same call. */
#include "group/rig/stage.h"

static void disagree(rank_set all, int dissenter, trial usual, trial odd)
{
    BEGIN(ONE(dissenter), make_call, .trial = odd, .status = MW_ERR_MISMATCH);
    BEGIN(all & ~ONE(dissenter), make_call, .trial = usual, .status = MW_ERR_MISMATCH);
    await(all);
    PERFORM(all, make_call, .trial = usual);
}

static void check_disagreements(int ranks)
{
    static const uint64_t counts[] = {8, 10000, 300000};
    rank_set all = FOUND(.ranks = ranks);
    int turn = 0;
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        uint64_t n = counts[i];
        trial sum = {MW_ALL_REDUCE, MW_INT32, MW_SUM, 0, n, IN_PLACE};
        const trial pairs[][2] = {
            {sum, {MW_BARRIER, MW_INT32}},
            {sum, {MW_BROADCAST, MW_INT32, MW_SUM, 0, n}},
            {sum, {MW_ALL_REDUCE, MW_FLOAT32, MW_SUM, 0, n}},
            {sum, {MW_ALL_REDUCE, MW_INT32, MW_AVERAGE, 0, n}},
            {sum, {MW_ALL_REDUCE, MW_INT32, MW_SUM, 0, n + 1}},
            {sum, {MW_ALL_REDUCE, MW_INT32, MW_SUM, 0, 0}},
            {sum, {MW_ALL_REDUCE, MW_INT32, MW_SUM, 0, counts[(i + 1) % COUNT_OF(counts)]}},
            {{MW_BROADCAST, MW_INT32, 0, 0, n}, {MW_BROADCAST, MW_INT32, 0, 1, n}},
            {{MW_REDUCE, MW_INT32, MW_SUM, 1, n}, {MW_REDUCE, MW_INT32, MW_SUM, 0, n}},
            {{MW_GATHER, MW_INT16, 0, 0, n}, {MW_GATHER, MW_INT16, 0, 0, n - 1}},
            {{MW_SCATTER, MW_INT16, 0, 1, n}, {MW_SCATTER, MW_INT16, 0, 1, n - 1}},
            {{MW_ALL_GATHER, MW_INT8, 0, 0, n}, {MW_ALL_TO_ALL, MW_INT8, 0, 0, n}},
        };
        for (size_t j = 0; j < COUNT_OF(pairs); j++)
            disagree(all, turn++ % ranks, pairs[j][0], pairs[j][1]);
    }
}

GROUP_TEST(two_ranks_that_disagree_are_told_and_the_next_call_is_right)
{
    check_disagreements(2);
}

GROUP_TEST(one_dissenter_among_five_fails_the_call_for_all)
{
    check_disagreements(5);
}

/* Only ranks 1 and 2 can see it: the one expects an element less than the other has for it. */
static void miscount_one_part(const cue *told)
{
    attempt *made = prepare_mine(told->trial);
    mw_part parts[MOST_RANKS];
    memcpy(parts, made->output.part, sizeof parts);
    parts[2].count -= me.rank == 1;
    made->call.output_parts = parts;
    assert_status(judge(made, mw_group_run(me.group, &made->call)), MW_ERR_MISMATCH);
    succeed(told->trial);
}

GROUP_TEST(one_wrong_count_in_a_list_of_parts_fails_the_call_for_all)
{
    rank_set all = FOUND(.ranks = 4);
    for (uint64_t count = 10; count <= 100000; count *= 100) {
        PERFORM(all, miscount_one_part, .trial = {MW_ALL_TO_ALL, MW_INT32, .count = count, LISTED});
        PERFORM(all, miscount_one_part, .trial = {MW_ALL_GATHER, MW_INT32, .count = count, LISTED});
    }
}

GROUP_TEST(a_send_and_a_receive_that_disagree_both_fail)
{
    FOUND(.ranks = 2);
    const trial receives[] = {{MW_RECEIVE, MW_INT32, .count = 99999},
                              {MW_RECEIVE, MW_INT32, .count = 100001},
                              {MW_RECEIVE, MW_FLOAT32, .count = 100000},
                              {MW_RECEIVE, MW_INT32, .count = 100000}};
    for (size_t i = 0; i < COUNT_OF(receives); i++) {
        mw_status status = i + 1 < COUNT_OF(receives) ? MW_ERR_MISMATCH : MW_OK;
        BEGIN(ONE(0), make_call, .trial = {MW_SEND, MW_INT32, .peer = 1, .count = 100000},
              .status = status);
        PERFORM(ONE(1), make_call, .trial = receives[i], .status = status);
        await(ONE(0));
    }
}
