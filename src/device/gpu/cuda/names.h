/* NVIDIA's CUDA, from 11.7. */
#ifndef MW_GPU_NAMES_H
#define MW_GPU_NAMES_H

#include <moonwire/device.h>

#include <cuda.h>
#include <cuda_runtime_api.h>

#define GPU(name) cuda##name
#define GPU_NAME "cuda"
#define GPU_RANK (-10) /* after the host, since asking would start CUDA in the process */
#define GPU_NO_TIMING cudaEventDisableTiming

typedef struct cudaPointerAttributes gpu_attributes;

#define gpu_is_device(attributes) ((attributes)->type == cudaMemoryTypeDevice)
#define gpu_pin(memory, bytes) cudaHostAlloc(memory, bytes, cudaHostAllocPortable)
#define gpu_unpin(memory) cudaFreeHost(memory)

/* Putting back a device instead would make a context on device 0 for a thread that had none. */
typedef struct gpu_scope {
    bool entered;
    CUcontext context;
} gpu_scope;

cudaError_t gpu_enter(int index, gpu_scope *scope);
bool gpu_leave(const gpu_scope *scope);
bool gpu_find_allocation(void *inside, uint64_t *base, size_t *bytes);
bool gpu_copy_batch(cudaStream_t stream, const mw_device_copy *copies, size_t count);
void gpu_note_abilities(int index, mw_place *place);
int gpu_dma_buf(int index, uint64_t start, uint64_t length);

#endif
