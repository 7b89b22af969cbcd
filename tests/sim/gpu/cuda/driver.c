/* The driver's calls, which the runtime hands out by name. */
#include "model/calls.h"
#include "model/memory.h"

#include <cuda.h>
#include <string.h>

/* CUDA's driver and runtime number their errors alike. */
#define RUN_DRIVER(name, work) ((CUresult)RUN(name, (status)(work)))

/* Each device has just its primary context. */
static struct sim_gpu_opaque_context {
    char unused;
} contexts[MAX_DEVICES];

static CUresult find_range(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    const void *pointer = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
    void *start = NULL;
    if (!this_thread.has_context)
        return CUDA_ERROR_INVALID_CONTEXT;
    if (allocation_range(&start, bytes, pointer) != OK)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = (uintptr_t)start;
    return CUDA_SUCCESS;
}

static CUresult answer_about(CUdevice device, int *result, int value)
{
    if (!device_exists(device))
        return CUDA_ERROR_INVALID_DEVICE;
    if (!result)
        return CUDA_ERROR_INVALID_VALUE;
    *result = value;
    return CUDA_SUCCESS;
}

static CUresult read_context(CUcontext *context)
{
    if (!context)
        return CUDA_ERROR_INVALID_VALUE;
    *context = this_thread.has_context ? &contexts[this_thread.device] : NULL;
    return CUDA_SUCCESS;
}

static CUresult bind_context(CUcontext context)
{
    uintptr_t device = context ? (uintptr_t)context - (uintptr_t)contexts : 0;
    if (device >= (uintptr_t)device_count)
        return CUDA_ERROR_INVALID_CONTEXT;
    this_thread.device = (int)device;
    this_thread.has_context = context != NULL;
    return CUDA_SUCCESS;
}

static CUresult get_address_range(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    return RUN_DRIVER(MemGetAddressRange, find_range(base, bytes, address));
}

static CUresult get_range_handle(void *handle, CUdeviceptr address, size_t bytes,
                                 CUmemRangeHandleType type, unsigned long long flags)
{
    (void)handle, (void)address, (void)bytes, (void)type, (void)flags;
    return RUN_DRIVER(MemGetHandleForAddressRange, CUDA_ERROR_NOT_SUPPORTED);
}

static CUresult get_device(CUdevice *device, int ordinal)
{
    return RUN_DRIVER(DeviceGet, answer_about(ordinal, device, ordinal));
}

static CUresult get_attribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    bool known = attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED ||
                 attribute == CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_FABRIC_SUPPORTED;
    return RUN_DRIVER(DeviceGetAttribute,
                      known ? answer_about(device, value, false) : CUDA_ERROR_INVALID_VALUE);
}

static CUresult get_context(CUcontext *context)
{
    return RUN_DRIVER(CtxGetCurrent, read_context(context));
}

static CUresult set_context(CUcontext context)
{
    return RUN_DRIVER(CtxSetCurrent, bind_context(context));
}

typedef void (*any_function)(void);

static const struct entry_point {
    const char *symbol;
    unsigned since; /* The version that brought this signature. */
    any_function function;
} entry_points[] = {
    {"cuMemGetAddressRange", 3020, (any_function)get_address_range},
    {"cuMemGetHandleForAddressRange", 11070, (any_function)get_range_handle},
    {"cuDeviceGet", 2000, (any_function)get_device},
    {"cuDeviceGetAttribute", 2000, (any_function)get_attribute},
    {"cuCtxGetCurrent", 4000, (any_function)get_context},
    {"cuCtxSetCurrent", 4000, (any_function)set_context},
    {NULL, 0, NULL},
};

/* A missing symbol is no error. */
static status look_up(const char *symbol, void **function, unsigned version,
                      unsigned long long flags, enum cudaDriverEntryPointQueryResult *outcome)
{
    if (!symbol || !function || version > CUDA_VERSION || flags > cudaEnablePerThreadDefaultStream)
        return INVALID_VALUE;
    const struct entry_point *entry = entry_points;
    while (entry->symbol && strcmp(entry->symbol, symbol) != 0)
        entry++;
    any_function found = version >= entry->since ? entry->function : NULL;
    memcpy(function, &found, sizeof found);
    if (outcome)
        *outcome = found           ? cudaDriverEntryPointSuccess
                   : entry->symbol ? cudaDriverEntryPointVersionNotSufficent
                                   : cudaDriverEntryPointSymbolNotFound;
    return OK;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *symbol, void **function, unsigned version,
                                             unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *outcome)
{
    return RUN(GetDriverEntryPointByVersion, look_up(symbol, function, version, flags, outcome));
}
