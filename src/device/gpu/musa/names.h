/* Moore Threads' MUSA. These names come from programs that use it, not from its SDK. */
#ifndef MW_GPU_NAMES_H
#define MW_GPU_NAMES_H

#include <musa.h>
#include <musa_runtime.h>

#define GPU(name) musa##name
#define GPU_NAME "musa"
#define GPU_RANK 12
#define GPU_NO_TIMING MU_EVENT_DISABLE_TIMING

typedef struct musaPointerAttributes gpu_attributes;

#define gpu_is_device(attributes) ((attributes)->type == musaMemoryTypeDevice)
#define gpu_pin(memory, bytes) musaHostAlloc(memory, bytes, musaHostAllocPortable)
#define gpu_unpin(memory) musaFreeHost(memory)

#include "device/gpu/plain.h"

/* A driver's call needs a context, which a thread has only once it has set a device. */
static inline bool gpu_find_allocation(void *inside, uint64_t *base, size_t *bytes)
{
    int device = 0;
    MUdeviceptr start = 0;
    bool found = musaGetDevice(&device) == musaSuccess && musaSetDevice(device) == musaSuccess &&
                 muMemGetAddressRange(&start, bytes, (uintptr_t)inside) == MUSA_SUCCESS;
    *base = start;
    return found;
}

#endif
