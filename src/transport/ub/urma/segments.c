/* Registering memory, and importing a peer's. A key is the address of URMA's record. */
#include "transport/ub/urma/ub.h"

#include <unistd.h>

mw_status ub_add_region(mw_nic *base, const mw_memory *memory, uint64_t start, uint64_t length,
                        mw_nic_region *region, mw_card *card)
{
    ub_nic *nic = ub_nic_of(base);
    if (!memory->cpu_accessible)
        return fabric_fail(nic, MW_ERR_UNSUPPORTED, "URMA registers only the processor's memory");
    /* Whether hardware takes part of a page is not documented. Peers learn the exact range. */
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t first = start - start % page;
    urma_seg_cfg_t config = {.va = first,
                             .len = (start + length - first + page - 1) / page * page,
                             .token_value.token = (uint32_t)base->host->random(),
                             .flag.bs.token_policy = URMA_TOKEN_PLAIN_TEXT};
    if (memory->access == MW_LOCAL_ONLY)
        config.flag.bs.access = URMA_ACCESS_LOCAL_ONLY;
    else if (memory->access == MW_READ_ONLY)
        config.flag.bs.access = URMA_ACCESS_READ;
    else
        config.flag.bs.access = URMA_ACCESS_READ | URMA_ACCESS_WRITE;
    urma_target_seg_t *segment = urma_register_seg(nic->context, &config);
    if (!segment)
        return fabric_fail(
            nic, MW_ERR_SYSTEM,
            "urma_register_seg failed; check the locked-memory limit (`ulimit -l`), and "
            "liburma's lines in the system log");
    card->size = 0;
    if (memory->access != MW_LOCAL_ONLY && !ub_put_segment(card, segment, config.token_value)) {
        ub_insist(urma_unregister_seg(segment));
        return fabric_fail(nic, MW_ERR_SYSTEM, "the segment cannot be described for peers");
    }
    *region = (mw_nic_region){segment, (uintptr_t)segment};
    return MW_OK;
}

bool ub_remove_region(void *handle)
{
    return urma_unregister_seg(handle) == URMA_SUCCESS;
}

mw_status ub_import_key(mw_nic *base, const uint8_t *card, size_t size, uint64_t *key)
{
    *key = (uintptr_t)ub_import_segment(ub_nic_of(base), card, size);
    return ub_check(ub_nic_of(base), *key, "urma_import_seg");
}

void ub_forget_key(uint64_t key)
{
    ub_insist(urma_unimport_seg(mw_pointer(key)));
}
