/* AMD's HIP, with wavefronts of 32 or 64. */
#ifndef MW_EP_DIALECT_H
#define MW_EP_DIALECT_H

#include <hip/hip_runtime.h>

#define GPU(name) hip##name
#define EP_INLINE static __device__ inline
#include "ep/numbers.h"

EP_INLINE uint32_t gpu_exchange(uint32_t value, unsigned distance)
{
    return __shfl_xor(value, static_cast<int>(distance));
}

/* The instruction of the MI300 makes another kind of FP8. */
#define gpu_fp8_of ep_fp8_of

#endif
