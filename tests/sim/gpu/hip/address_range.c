#include "model/calls.h"
#include "model/memory.h"

hipError_t hipMemGetAddressRange(hipDeviceptr_t *base, size_t *bytes, hipDeviceptr_t pointer)
{
    status result = RUN(MemGetAddressRange, allocation_range(base, bytes, pointer));
    if (result != OK)
        this_thread.last_error = result; /* Here it is a runtime call, and not the driver's. */
    return result;
}
