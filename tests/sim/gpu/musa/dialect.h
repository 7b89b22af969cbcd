/* Where MUSA departs from the pattern that the model follows. */
#ifndef SIM_GPU_DIALECT_H
#define SIM_GPU_DIALECT_H

#include <musa_runtime.h>

#define PINNED_ALLOC musaHostAlloc
#define PINNED_FREE musaFreeHost
#define PINNED_PORTABLE musaHostAllocPortable
#define KNOWS_PLAIN_HOST_MEMORY true
#define COUNTS_REPEATED_OPENS false

typedef musaPointerAttributes pointer_attributes;

#endif
