/* What CUDA has beyond the others. The driver's calls come through the runtime, so that the module
 * loads where there is no driver. */
#include "base/common.h"
#include "names.h"

#include <pthread.h>
#include <stdatomic.h>

enum {
    DMA_BUF_VERSION = 11070,
    FABRIC_HANDLES_SUPPORTED = 128, /* an attribute that older headers lack */
    LARGEST_BATCH = 256,
    HAS_BATCHES = CUDART_VERSION >= 13000,
};

typedef struct driver_calls {
    CUresult (*get_context)(CUcontext *context);
    CUresult (*set_context)(CUcontext context);
    CUresult (*address_range)(CUdeviceptr *base, size_t *bytes, CUdeviceptr address);
    CUresult (*device)(CUdevice *device, int ordinal);
    CUresult (*attribute)(int *value, CUdevice_attribute attribute, CUdevice device);
    CUresult (*range_handle)(void *handle, CUdeviceptr start, size_t bytes,
                             CUmemRangeHandleType type, unsigned long long flags);
} driver_calls;

static driver_calls driver;

static bool find(const char *name, void *place)
{
    void *function = NULL;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &function, DMA_BUF_VERSION, cudaEnableDefault, NULL);
#elif CUDART_VERSION >= 12000
    cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, NULL);
#else
    cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
    memcpy(place, &function, sizeof function);
    return function != NULL;
}

static bool has_driver(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static atomic_bool found;
    if (found)
        return true;
    pthread_mutex_lock(&lock);
    found = found || (find("cuCtxGetCurrent", &driver.get_context) &&
                      find("cuCtxSetCurrent", &driver.set_context) &&
                      find("cuMemGetAddressRange", &driver.address_range) &&
                      find("cuDeviceGet", &driver.device) &&
                      find("cuDeviceGetAttribute", &driver.attribute) &&
                      find("cuMemGetHandleForAddressRange", &driver.range_handle));
    pthread_mutex_unlock(&lock);
    return found;
}

cudaError_t gpu_enter(int index, gpu_scope *scope)
{
    scope->entered =
        index >= 0 && has_driver() && driver.get_context(&scope->context) == CUDA_SUCCESS;
    if (scope->entered)
        return cudaSetDevice(index);
    int count = 0;
    cudaError_t error = cudaGetDeviceCount(&count); /* which knows why there is no driver */
    return index < 0 || error != cudaSuccess ? error : cudaErrorInitializationError;
}

bool gpu_leave(const gpu_scope *scope)
{
    return !scope->entered || driver.set_context(scope->context) == CUDA_SUCCESS;
}

bool gpu_find_allocation(void *inside, uint64_t *base, size_t *bytes)
{
    CUdeviceptr start = 0;
    bool found = driver.address_range(&start, bytes, (uintptr_t)inside) == CUDA_SUCCESS;
    *base = start;
    return found;
}

bool gpu_copy_batch(cudaStream_t stream, const mw_device_copy *copies, size_t count)
{
#if CUDART_VERSION >= 13000
    void *to[LARGEST_BATCH];
    const void *from[LARGEST_BATCH];
    size_t bytes[LARGEST_BATCH];
    struct cudaMemcpyAttributes in_order = {.srcAccessOrder = cudaMemcpySrcAccessOrderStream};
    for (size_t done = 0, part = 0; done < count; done += part) {
        part = MW_MIN(count - done, (size_t)LARGEST_BATCH);
        for (size_t i = 0; i < part; i++) {
            to[i] = copies[done + i].to;
            from[i] = copies[done + i].from;
            bytes[i] = copies[done + i].bytes;
        }
        if (cudaMemcpyBatchAsync(to, from, bytes, part, &in_order, &(size_t){0}, 1, stream) !=
            cudaSuccess) {
            cudaGetLastError();
            return false; /* copying some again does no harm */
        }
    }
#endif
    (void)stream, (void)copies, (void)count;
    return HAS_BATCHES;
}

static bool has(int index, CUdevice_attribute attribute)
{
    CUdevice device = 0;
    int value = 0;
    return has_driver() && driver.device(&device, index) == CUDA_SUCCESS &&
           driver.attribute(&value, attribute, device) == CUDA_SUCCESS && value != 0;
}

void gpu_note_abilities(int index, mw_place *place)
{
    place->has_dma_buf = has(index, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
    place->has_fabric_handles = has(index, (CUdevice_attribute)FABRIC_HANDLES_SUPPORTED);
    place->has_batched_copies = HAS_BATCHES;
}

int gpu_dma_buf(int index, uint64_t start, uint64_t length)
{
    int fd = -1;
    bool made = has(index, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) &&
                driver.range_handle(&fd, start, length, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0) ==
                    CUDA_SUCCESS;
    return made ? fd : -1;
}
