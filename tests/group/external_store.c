/* Groups whose view is in a store such as etcd. */
#include "group/rig/stage.h"

#include <moonwire/metadata.h>

GROUP_TEST(the_group_outlives_all_of_its_founders)
{
    rank_set all = FOUND(.ranks = 3);
    PERFORM(all, work_among, .ranks = all);
    for_each_rank(victim, all)
    {
        rank_set rest = all & ~ONE(victim);
        BEGIN(rest, outlive, .trial = roll_call(MIB), .ranks = ONE(victim));
        kill_process(victim, SIGKILL);
        await(rest);
        PERFORM(rest, work_among, .ranks = rest);
        fill_slot(victim, (victim + 1) % 3);
        PERFORM(all, work_among, .ranks = all);
    }
}

GROUP_TEST(a_silent_rank_0_loses_its_lease_and_its_slot)
{
    rank_set all = FOUND(.ranks = 2, .timeout_ms = SHORT_TIMEOUT_MS);
    PERFORM(all, work_among, .ranks = all);
    stop_process(0, SIGSTOP);
    PERFORM(ONE(1), outlive, .trial = roll_call(MIB), .ranks = ONE(0));
    resume_process(0);
    PERFORM(ONE(0), make_call, .trial = roll_call(MIB), .status = MW_ERR_INACTIVE);
    admit(0, 0, 1);
    PERFORM(all, work_among, .ranks = all);
}

/* Expects .status of looking for the view, and then deletes it. */
static void delete_view(const cue *told)
{
    char key[MW_MAX_KEY_BYTES];
    snprintf(key, sizeof key, "moonwire/groups/%s/view", group_name);
    mw_store store = 0;
    char *value = NULL;
    assert_ok(mw_store_open(store_url, NULL, &store));
    assert_status(mw_store_get(store, key, &value, &(size_t){0}), told->status);
    assert_ok(mw_store_change(store, &MW_CHANGE(.key = key)));
    assert_ok(mw_store_close(store));
    mw_free(value);
}

static void miss_view(const cue *told)
{
    assert_status(mw_group_refresh(me.group), MW_ERR_METADATA);
}

static void knock_in_vain(const cue *told)
{
    assert_int_not_equal(mw_group_join(me.group, 100), MW_OK);
}

GROUP_TEST(a_view_that_was_lost_is_never_made_up_again)
{
    rank_set all = FOUND(.ranks = 3, .capacity = 4, .timeout_ms = SHORT_TIMEOUT_MS);
    PERFORM(all, work_among, .ranks = all);
    PERFORM(ONE(0), delete_view, .status = MW_OK);
    PERFORM(all, miss_view, 0);
    PERFORM(all, work_among, .ranks = all);
    PERFORM(ONE(1), deactivate, .ranks = ONE(2), .status = MW_ERR_METADATA);
    bring_in(3, 3);
    PERFORM(ONE(3), knock_in_vain, 0);
    PERFORM(FIRST(2), doom, .ranks = ONE(2));
    kill_process(2, SIGKILL);
    PERFORM(FIRST(2), make_call, .trial = roll_call(64), .status = MW_ERR_METADATA);
    await_masks(FIRST(2), all);
    dismiss(ONE(1) | ONE(3));
    PERFORM(ONE(0), destroy_group, 0);
    PERFORM(ONE(0), delete_view, .status = MW_ERR_NOT_FOUND);
}
