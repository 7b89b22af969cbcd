/* Sleeping until a peer's write has arrived. Whoever puts bytes in place rings the bell. */
#include "base/error.h"
#include "engine/core.h"

#include <sched.h>

typedef struct vigil {
    const mw_core *core;
    const _Atomic uint64_t *word;
    uint64_t at_least;
} vigil;

static bool has_arrived(const vigil *watch)
{
    return atomic_load(watch->word) >= watch->at_least;
}

static bool is_over(void *context)
{
    const vigil *watch = context;
    return has_arrived(watch) || atomic_load(&watch->core->closing);
}

static bool is_registered(mw_core *core, const uint64_t *word)
{
    mw_coverage writable = {.tree = &core->regions.live, .right = MW_RIGHT_PEER_WRITE};
    mw_read_lock(&core->regions.lock);
    bool registered = mw_covered(&writable, (uintptr_t)word, sizeof *word);
    mw_read_unlock(&core->regions.lock);
    return registered;
}

static mw_status wait_for_write(mw_core *core, const uint64_t *word, uint64_t at_least,
                                int64_t deadline)
{
    if ((uintptr_t)word % sizeof *word != 0)
        return mw_fail(MW_ERR_INVALID, "the word at %p is not aligned to 8 bytes",
                       (const void *)word);
    if (!is_registered(core, word))
        return mw_fail(MW_ERR_LOCAL_RANGE,
                       "no peer can write the word at %p; register it MW_READ_WRITE",
                       (const void *)word);
    vigil watch = {core, (const _Atomic uint64_t *)word, at_least};
    int64_t spin_until = MW_MIN(mw_now() + core->settings.spin, deadline);
    while (!has_arrived(&watch) && mw_now() < spin_until)
        sched_yield();
    if (!has_arrived(&watch) && !mw_bell_await(core->write_arrived, is_over, &watch, deadline))
        return MW_PENDING;
    return has_arrived(&watch) ? MW_OK : mw_fail(MW_ERR_CANCELLED, "the engine was destroyed");
}

mw_status mw_wait_for_write(mw_engine engine, const uint64_t *word, uint64_t at_least,
                            int64_t timeout_ms)
{
    mw_core *core = mw_core_enter(engine);
    if (!core)
        return MW_ERR_HANDLE;
    return mw_core_leave(core, wait_for_write(core, word, at_least, mw_deadline_after(timeout_ms)));
}
