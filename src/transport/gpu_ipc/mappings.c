#include "transport/gpu_ipc/mappings.h"

#include "base/buckets.h"
#include "base/checksum.h"
#include "base/clock.h"
#include "base/error.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define LONGEST_CALL (250 * MW_MILLISECOND)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static mw_buckets mappings;
static _Atomic int64_t stuck_at = MW_NEVER;

static void enter(void)
{
    pthread_mutex_lock(&lock);
    stuck_at = mw_now() + LONGEST_CALL;
}

static void leave(void)
{
    stuck_at = MW_NEVER;
    pthread_mutex_unlock(&lock);
}

bool ipc_mappings_are_stuck(void)
{
    int64_t now = mw_now();
    return now >= stuck_at;
}

static ipc_mapping *find(mw_list *chain, const mw_device_ops *device, const mw_ipc_handle *handle)
{
    mw_list_for_each (node, chain) {
        ipc_mapping *each = mw_container_of(node, ipc_mapping, node);
        if (each->device == device && each->handle.size == handle->size &&
            memcmp(each->handle.bytes, handle->bytes, handle->size) == 0)
            return each;
    }
    return NULL;
}

static ipc_mapping *make(mw_list *chain, const mw_device_ops *device, int index,
                         const mw_ipc_handle *handle)
{
    ipc_mapping *made = malloc(sizeof *made);
    void *base = NULL;
    const char *failure = made ? device->open_handle(index, handle, &base) : "out of memory";
    if (!made || failure) {
        mw_set_error("%s", failure);
        free(made);
        return NULL;
    }
    *made = (ipc_mapping){.device = device, .index = index, .handle = *handle, .base = base};
    mw_list_append(chain, &made->node);
    return made;
}

ipc_mapping *ipc_mapping_open(const mw_device_ops *device, int index, const mw_ipc_handle *handle)
{
    enter();
    if (!mappings.chains[0].next)
        mw_buckets_init(&mappings);
    mw_list *chain = mw_bucket(&mappings, mw_checksum(handle->bytes, handle->size, 0));
    ipc_mapping *mapping = find(chain, device, handle);
    if (!mapping)
        mapping = make(chain, device, index, handle);
    if (mapping)
        mapping->users++;
    leave();
    return mapping;
}

void ipc_mapping_close(ipc_mapping *mapping)
{
    enter();
    if (--mapping->users == 0) {
        mw_list_remove(&mapping->node);
        mapping->device->close_handle(mapping->index, mapping->base);
        free(mapping);
    }
    leave();
}
