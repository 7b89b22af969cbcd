/* MetaX's MACA, through cu-bridge, which gives it CUDA's names. Its warps have 64 threads. */
#ifndef MW_EP_DIALECT_H
#define MW_EP_DIALECT_H

#include <cuda_runtime.h>

#define GPU(name) cuda##name
#define EP_INLINE static __device__ inline
#include "ep/numbers.h"

EP_INLINE uint32_t gpu_exchange(uint32_t value, unsigned distance)
{
    return __shfl_xor_sync(UINT64_MAX, value, static_cast<int>(distance));
}

#define gpu_fp8_of ep_fp8_of

#endif
