/* Where HIP departs from the pattern that the model follows. */
#ifndef SIM_GPU_DIALECT_H
#define SIM_GPU_DIALECT_H

#include <hip/hip_runtime_api.h>

#define PINNED_ALLOC hipHostMalloc
#define PINNED_FREE hipHostFree
#define PINNED_PORTABLE hipHostMallocPortable
#define KNOWS_PLAIN_HOST_MEMORY false
#define COUNTS_REPEATED_OPENS true

typedef hipPointerAttribute_t pointer_attributes;

#endif
