/* The engine's regions. HIXL learns of new ones only when a transfer needs any of them. */
#include "base/error.h"
#include "transport/ascend/client.h"

#include <stdlib.h>

typedef struct region {
    mw_registration range;
    ascend_transport *owner;
    atomic_bool open;
    atomic_bool withdrawn; /* from peers; our own transfers may still need it */
} region;

mw_status ascend_add_memory(void *transport, const mw_memory *memory, void **key)
{
    ascend_transport *self = transport;
    region *added = calloc(1, sizeof *added);
    if (!added)
        return mw_fail_no_memory("its record");
    uint64_t start = (uintptr_t)memory->address;
    added->range = (mw_registration){.start = start,
                                     .end = start + memory->length,
                                     .serial = (uintptr_t)added,
                                     .memory = *memory};
    added->owner = self;
    pthread_mutex_lock(&self->memory_lock);
    mw_region_tree_insert(&self->regions, &added->range);
    pthread_mutex_unlock(&self->memory_lock);
    *key = added;
    return MW_OK;
}

void ascend_open_memory(void *key)
{
    region *opened = key;
    opened->open = true;
    opened->owner->revision++;
}

static ascend_window window_of(const ascend_transport *self, const mw_registration *range)
{
    const mw_memory *memory = &range->memory;
    ascend_window window = {range->start, range->end, ASCEND_CARRIED,
                            memory->cpu_accessible ? CANN_ON_HOST : CANN_ON_DEVICE};
    if (!memory->writable)
        window.fate = ASCEND_UNWRITABLE;
    else if (!memory->cpu_accessible &&
             (memory->device != &self->module->device || memory->index != self->device))
        window.fate = ASCEND_FOREIGN;
    return window;
}

bool ascend_gather(ascend_transport *self, mw_access access, ascend_windows *windows)
{
    windows->count = 0;
    for (mw_registration *range = mw_region_tree_after(&self->regions, 0, 0); range;
         range = mw_region_tree_after(&self->regions, range->start, range->serial)) {
        const region *each = mw_container_of(range, region, range);
        mw_access given = each->withdrawn ? MW_LOCAL_ONLY : range->memory.access;
        if (each->open && given >= access && !ascend_windows_add(windows, window_of(self, range)))
            return false;
    }
    return true;
}

mw_status ascend_drain(void *transport, void *key, int64_t deadline_ns)
{
    ascend_transport *self = transport;
    region *leaving = key;
    if (!leaving->open || leaving->range.memory.access == MW_LOCAL_ONLY)
        return MW_OK;
    if (!atomic_exchange(&leaving->withdrawn, true)) {
        self->revision++;
        ascend_servers_withdraw(self, leaving->range.start, leaving->range.end);
    }
    /* The engine's first call only starts it, and a fence follows. */
    return deadline_ns == 0 ? MW_OK : ascend_fence(self, deadline_ns);
}

void ascend_remove_memory(void *transport, void *key)
{
    ascend_transport *self = transport;
    region *leaving = key;
    if (!leaving->withdrawn) /* as when the engine ends */
        ascend_drain(self, key, MW_NEVER);
    pthread_mutex_lock(&self->memory_lock);
    mw_region_tree_remove(&self->regions, &leaving->range);
    self->revision++;
    pthread_mutex_unlock(&self->memory_lock);
    if (leaving->open)
        ascend_clients_evict(self, leaving->range.start, leaving->range.end);
    free(leaving);
}
