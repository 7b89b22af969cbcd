/* Sleeping until a peer's write has arrived. Whoever puts bytes in place rings the bell. */
#include "base/error.h"
#include "engine/core.h"

#include <sched.h>

#define FIRST_NAP (10 * MW_MICROSECOND)
#define LONGEST_NAP MW_MILLISECOND

typedef struct vigil {
    mw_core *core;
    const _Atomic uint64_t *word;
    uint64_t at_least;
    mw_status status;
} vigil;

/* The word is read under the regions' lock, since it may be unregistered and freed meanwhile. */
static bool is_over(void *context)
{
    vigil *watch = context;
    mw_regions *regions = &watch->core->regions;
    mw_coverage writable = {.tree = &regions->live, .right = MW_RIGHT_PEER_WRITE};
    mw_read_lock(&regions->lock);
    if (!mw_covered(&writable, (uintptr_t)watch->word, sizeof *watch->word))
        watch->status = mw_fail(MW_ERR_LOCAL_RANGE,
                                "no peer can write the word at %p; register it MW_READ_WRITE",
                                (const void *)watch->word);
    else if (atomic_load(watch->word) >= watch->at_least)
        watch->status = MW_OK;
    else if (atomic_load(&watch->core->closing))
        watch->status = mw_fail(MW_ERR_CANCELLED, "the engine was destroyed");
    mw_read_unlock(&regions->lock);
    return watch->status != MW_PENDING;
}

/* A NIC rings no bell, so with one we look again, the less often the longer we have waited. */
static void await(mw_core *core, bool (*holds)(void *context), void *context, int64_t deadline)
{
    int64_t spin_until = MW_MIN(mw_now() + core->settings.spin, deadline);
    for (; mw_now() < spin_until; sched_yield()) {
        if (holds(context))
            return;
    }
    for (int64_t nap = FIRST_NAP;; nap = MW_MIN(nap + nap / 4, LONGEST_NAP)) {
        int64_t until = core->has_nics ? MW_MIN(mw_now() + nap, deadline) : deadline;
        if (mw_bell_await(core->write_arrived, holds, context, until) || until == deadline)
            return;
    }
}

static mw_status wait_for_write(mw_core *core, const uint64_t *word, uint64_t at_least,
                                int64_t deadline)
{
    if ((uintptr_t)word % sizeof *word != 0)
        return mw_fail(MW_ERR_INVALID, "the word at %p is not aligned to 8 bytes",
                       (const void *)word);
    if (mw_core_is_on_device(core, &(mw_entry){(void *)word, .length = sizeof *word}, 1))
        return mw_fail(MW_ERR_LOCAL_RANGE, "the word at %p is a device's; use host memory",
                       (const void *)word);
    vigil watch = {core, (const _Atomic uint64_t *)word, at_least, MW_PENDING};
    await(core, is_over, &watch, deadline);
    return watch.status;
}

mw_status mw_wait_for_write(mw_engine engine, const uint64_t *word, uint64_t at_least,
                            int64_t timeout_ms)
{
    mw_core *core = mw_core_enter(engine);
    if (!core)
        return MW_ERR_HANDLE;
    return mw_core_leave(core, wait_for_write(core, word, at_least, mw_deadline_after(timeout_ms)));
}

typedef struct condition {
    const mw_core *core;
    int (*holds)(void *context);
    void *context;
    mw_status status;
} condition;

static bool is_settled(void *context)
{
    condition *awaited = context;
    if (awaited->holds(awaited->context))
        awaited->status = MW_OK;
    else if (atomic_load(&awaited->core->closing))
        awaited->status = mw_fail(MW_ERR_CANCELLED, "the engine was destroyed");
    return awaited->status != MW_PENDING;
}

mw_status mw_wait_until(mw_engine engine, int (*holds)(void *context), void *context,
                        int64_t timeout_ms)
{
    if (!holds)
        return mw_fail(MW_ERR_INVALID, "the condition is NULL");
    mw_core *core = mw_core_enter(engine);
    if (!core)
        return MW_ERR_HANDLE;
    condition awaited = {core, holds, context, MW_PENDING};
    await(core, is_settled, &awaited, mw_deadline_after(timeout_ms));
    return mw_core_leave(core, awaited.status);
}

mw_status mw_engine_wake(mw_engine engine)
{
    mw_core *core = mw_core_enter(engine);
    if (!core)
        return MW_ERR_HANDLE;
    mw_bell_publish_and_ring(core->write_arrived);
    return mw_core_leave(core, MW_OK);
}
