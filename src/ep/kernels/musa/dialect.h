/* Moore Threads' MUSA. */
#ifndef MW_EP_DIALECT_H
#define MW_EP_DIALECT_H

#include <musa_runtime.h>

#define GPU(name) musa##name
#define EP_INLINE static __device__ inline
#include "ep/numbers.h"

EP_INLINE uint32_t gpu_exchange(uint32_t value, unsigned distance)
{
    return __shfl_xor_sync(0xffffffff, value, static_cast<int>(distance));
}

#define gpu_fp8_of ep_fp8_of

#endif
