/* MetaX's MACA. These names come from programs that use it, not from its SDK. */
#ifndef MW_GPU_NAMES_H
#define MW_GPU_NAMES_H

#include <mcr/mc_runtime_api.h>

#define GPU(name) mc##name
#define GPU_NAME "maca"
#define GPU_RANK 11
#define GPU_NO_TIMING mcEventDisableTiming

typedef mcPointerAttribute_t gpu_attributes;

#define gpu_is_device(attributes) ((attributes)->type == mcMemoryTypeDevice)
#define gpu_pin(memory, bytes) mcMallocHost(memory, bytes, 0)
#define gpu_unpin(memory) mcFreeHost(memory)

#include "device/gpu/plain.h"

static inline bool gpu_find_allocation(void *inside, uint64_t *base, size_t *bytes)
{
    void *start = NULL;
    bool found = mcMemGetAddressRange(&start, bytes, inside) == mcSuccess;
    *base = (uintptr_t)start;
    return found;
}

#endif
