#include "model/calls.h"
#include "model/memory.h"

mcError_t mcMemGetAddressRange(mcDeviceptr_t *base, size_t *bytes, mcDeviceptr_t pointer)
{
    status result = RUN(MemGetAddressRange, allocation_range(base, bytes, pointer));
    if (result != OK)
        this_thread.last_error = result; /* Here it is a runtime call, and not the driver's. */
    return result;
}
