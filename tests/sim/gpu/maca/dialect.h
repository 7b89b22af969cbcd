/* Where MACA departs from the pattern that the model follows. */
#ifndef SIM_GPU_DIALECT_H
#define SIM_GPU_DIALECT_H

#include <mcr/mc_runtime_api.h>

#define PINNED_ALLOC mcMallocHost
#define PINNED_FREE mcFreeHost
#define PINNED_PORTABLE mcMallocHostPortable
#define KNOWS_PLAIN_HOST_MEMORY true
#define COUNTS_REPEATED_OPENS false

typedef mcPointerAttribute_t pointer_attributes;

#endif
