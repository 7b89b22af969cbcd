/*
 * Stands in for MUSA's runtime header. The real numbers and layouts are not public; these are odd
 * on purpose, to expose code that assumes CUDA's.
 */
#ifndef SIM_GPU_MUSA_RUNTIME_H
#define SIM_GPU_MUSA_RUNTIME_H

#define SIM_GPU_NAME(name) musa##name
#define SIM_GPU_VALUE(usual) (-1 - (usual))
#define SIM_GPU_FLAG(usual) ((usual) << 9)
#define SIM_GPU_HANDLE_BYTES 96
#include "../../runtime_api.h"

#define musaHostAllocDefault 0
#define musaHostAllocPortable SIM_GPU_FLAG(1)

typedef struct musaPointerAttributes {
    long reserved[3];
    void *devicePointer;
    void *hostPointer;
    int device;
    enum musaMemoryType type;
} musaPointerAttributes;

musaError_t musaHostAlloc(void **pointer, size_t bytes, unsigned flags);
musaError_t musaFreeHost(void *pointer);
musaError_t musaPointerGetAttributes(musaPointerAttributes *attributes, const void *pointer);

#endif
