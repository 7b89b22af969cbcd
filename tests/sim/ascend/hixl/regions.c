/* Registered memory. A registration's handle is its start. */
#include "party.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static _Atomic uint64_t registrations;

uint64_t latest_registration(void)
{
    return registrations;
}

static bool is_mapped(const cann_memory *memory)
{
    size_t slack = (uintptr_t)memory->start % (size_t)sysconf(_SC_PAGESIZE);
    return msync((char *)memory->start - slack, slack + memory->bytes, MS_ASYNC) == 0;
}

/* HIXL registers memory with all of a server's endpoints, so any one of them can refuse it. */
static const char *objection_to(const party *self, const cann_memory *memory, const npu_hold *hold)
{
    if (memory->side == CANN_ON_HOST) {
        if (hold->device >= 0 || !is_mapped(memory))
            return "that is not host memory";
        return self->has_hccs ? "HCCS takes only device memory" : NULL;
    }
    if (memory->side != CANN_ON_DEVICE || hold->device != self->device)
        return "that is not memory of the endpoint's NPU";
    if (self->has_hccs && (uintptr_t)memory->start % CANN_HCCS_ALIGNMENT != 0)
        return "memory for HCCS must start on a 2 MiB boundary";
    return NULL;
}

static void free_region(region *entry)
{
    npu_release_memory(&entry->hold);
    free(entry);
    npu_count_objects(-1);
}

uint32_t party_register(party *self, const char *tag, const cann_memory *memory,
                        cann_registration *registration)
{
    npu_hold hold;
    if (!memory || !registration || memory->bytes == 0 ||
        !npu_hold_memory(memory->start, memory->bytes, &hold))
        return npu_refuse(CANN_HIXL_BAD_ARGUMENT, "a region must lie within one allocation");

    region *entry = npu_allocate(sizeof *entry);
    npu_count_objects(1);
    entry->hold = hold;
    entry->serial = ++registrations;
    entry->shown.memory = *memory;
    mw_copy_text(entry->shown.tag, sizeof entry->shown.tag, tag ? tag : "");

    const char *objection = objection_to(self, memory, &hold);
    npu_range range = {(uintptr_t)memory->start, memory->bytes, entry};
    if (objection || !npu_ranges_add(&self->regions, range)) {
        free_region(entry);
        return npu_refuse(CANN_HIXL_BAD_ARGUMENT, objection ? objection : "regions overlap");
    }
    *registration = memory->start;
    return CANN_OK;
}

uint32_t party_unregister(party *self, cann_registration registration)
{
    npu_range *range = npu_ranges_find(&self->regions, (uintptr_t)registration, 1);
    if (!range || range->start != (uintptr_t)registration)
        return npu_refuse(CANN_HIXL_BAD_ARGUMENT, "that is not registered");
    free_region(range->item);
    npu_ranges_remove(&self->regions, range);
    return CANN_OK;
}

void party_unregister_all(party *self)
{
    for (size_t i = 0; i < self->regions.count; i++)
        free_region(self->regions.all[i].item);
    free(self->regions.all);
    self->regions = (npu_ranges){0};
}

bool party_resolve(const party *self, const void *start, size_t bytes, uint64_t latest,
                   struct iovec *piece)
{
    const npu_range *range = npu_ranges_find(&self->regions, (uintptr_t)start, bytes);
    if (!range || bytes == 0)
        return false;
    const region *entry = range->item;
    *piece = (struct iovec){entry->hold.view + ((uintptr_t)start - range->start), bytes};
    return entry->serial <= latest;
}
