/* AMD's HIP. */
#ifndef MW_GPU_NAMES_H
#define MW_GPU_NAMES_H

#define __HIP_PLATFORM_AMD__ /* NOLINT(bugprone-reserved-identifier) */
#include <hip/hip_runtime_api.h>

#define GPU(name) hip##name
#define GPU_NAME "hip"
#define GPU_RANK 10 /* the processor may be able to read its memory, if very slowly */
#define GPU_NO_TIMING hipEventDisableTiming

typedef hipPointerAttribute_t gpu_attributes;

#if HIP_VERSION_MAJOR >= 6
#define gpu_is_device(attributes) ((attributes)->type == hipMemoryTypeDevice)
#else
#define gpu_is_device(attributes) ((attributes)->memoryType == hipMemoryTypeDevice)
#endif

#define gpu_pin(memory, bytes) hipHostMalloc(memory, bytes, hipHostMallocPortable)
#define gpu_unpin(memory) hipHostFree(memory)

#include "device/gpu/plain.h"

static inline bool gpu_find_allocation(void *inside, uint64_t *base, size_t *bytes)
{
    hipDeviceptr_t start = NULL;
    bool found = hipMemGetAddressRange(&start, bytes, inside) == hipSuccess;
    *base = (uintptr_t)start;
    return found;
}

#endif
