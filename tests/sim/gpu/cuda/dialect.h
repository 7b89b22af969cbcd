/* Where CUDA departs from the pattern that the model follows. */
#ifndef SIM_GPU_DIALECT_H
#define SIM_GPU_DIALECT_H

#include <cuda_runtime_api.h>

#define PINNED_ALLOC cudaHostAlloc
#define PINNED_FREE cudaFreeHost
#define PINNED_PORTABLE cudaHostAllocPortable
#define KNOWS_PLAIN_HOST_MEMORY true
#define COUNTS_REPEATED_OPENS true

typedef struct cudaPointerAttributes pointer_attributes;

#endif
