/* mw_copy(), for programs that have no runtime of their own to fill and check device memory with.
 */
#include "base/error.h"
#include "engine/core.h"
#include "transport/staged.h"

static bool is_usable(mw_core *core, const void *memory, uint64_t bytes, mw_right right)
{
    mw_coverage registered = {.tree = &core->regions.live, .right = right};
    mw_read_lock(&core->regions.lock);
    bool covered = mw_covered(&registered, (uintptr_t)memory, bytes);
    mw_read_unlock(&core->regions.lock);
    if (covered)
        return true;
    mw_memory plain = {.address = (void *)memory, .length = bytes};
    return (uintptr_t)memory + bytes > (uintptr_t)memory &&
           mw_devices_identify("cpu", &plain) == MW_OK &&
           (plain.writable || right == MW_RIGHT_LOCAL_READ);
}

static mw_status copy(mw_core *core, void *to, const void *from, uint64_t bytes)
{
    if (bytes == 0)
        return MW_OK;
    if (!is_usable(core, to, bytes, MW_RIGHT_LOCAL_WRITE) ||
        !is_usable(core, from, bytes, MW_RIGHT_LOCAL_READ))
        return mw_fail(MW_ERR_LOCAL_RANGE,
                       "cannot copy %p to %p: one is neither usable host memory nor registered",
                       from, to);
    mw_stager stager = {&mw_host, core};
    mw_entry source = {(void *)from, .length = bytes};
    mw_entry destination = {to, .length = bytes};
    if (!mw_is_staged(stager, &source, 1))
        return mw_scatter(stager, from, &destination, 1) ? MW_OK : MW_ERR_DEVICE;
    if (mw_is_staged(stager, &destination, 1))
        return mw_fail(MW_ERR_UNSUPPORTED, "one end of a copy must be host memory");
    return mw_gather(stager, to, &source, 1) ? MW_OK : MW_ERR_DEVICE;
}

mw_status mw_copy(mw_engine engine, void *to, const void *from, uint64_t bytes)
{
    mw_core *core = mw_core_enter(engine);
    return core ? mw_core_leave(core, copy(core, to, from, bytes)) : MW_ERR_HANDLE;
}
