/* The way into and out of a vendor's call, where it is counted, refused or made to fail. */
#ifndef SIM_GPU_MODEL_CALLS_H
#define SIM_GPU_MODEL_CALLS_H

#include "model/runtime.h"

#pragma GCC visibility push(hidden)

enum call_trait {
    PASSIVE = 0,
    BINDS = 1,     /* Gives the thread a context, which some driver calls need. */
    POLLS = 2,     /* Can be made to fail only when it would have said "ready". */
    ALLOCATES = 4, /* Fails for want of memory. */
    DRIVER = 8,    /* Leaves the runtime's last error alone. */
};

#define EACH_CALL(X)                                                                               \
    X(GetDeviceCount, PASSIVE)                                                                     \
    X(GetDevice, PASSIVE)                                                                          \
    X(SetDevice, PASSIVE)                                                                          \
    X(DeviceGetPCIBusId, PASSIVE)                                                                  \
    X(DeviceCanAccessPeer, PASSIVE)                                                                \
    X(DeviceEnablePeerAccess, BINDS)                                                               \
    X(DeviceSynchronize, BINDS)                                                                    \
    X(Malloc, BINDS | ALLOCATES)                                                                   \
    X(Free, BINDS)                                                                                 \
    X(HostAlloc, BINDS | ALLOCATES)                                                                \
    X(FreeHost, BINDS)                                                                             \
    X(HostRegister, BINDS | ALLOCATES)                                                             \
    X(HostUnregister, BINDS)                                                                       \
    X(PointerGetAttributes, PASSIVE)                                                               \
    X(Memcpy, BINDS)                                                                               \
    X(MemcpyAsync, BINDS)                                                                          \
    X(MemcpyBatchAsync, BINDS)                                                                     \
    X(MemsetAsync, BINDS)                                                                          \
    X(LaunchKernel, BINDS)                                                                         \
    X(StreamCreateWithFlags, BINDS)                                                                \
    X(StreamQuery, BINDS | POLLS)                                                                  \
    X(StreamSynchronize, BINDS)                                                                    \
    X(StreamWaitEvent, BINDS)                                                                      \
    X(StreamAddCallback, BINDS)                                                                    \
    X(StreamDestroy, BINDS)                                                                        \
    X(EventCreateWithFlags, BINDS)                                                                 \
    X(EventRecord, BINDS)                                                                          \
    X(EventQuery, POLLS)                                                                           \
    X(EventSynchronize, PASSIVE)                                                                   \
    X(EventDestroy, PASSIVE)                                                                       \
    X(IpcGetMemHandle, BINDS)                                                                      \
    X(IpcOpenMemHandle, BINDS)                                                                     \
    X(IpcCloseMemHandle, BINDS)                                                                    \
    X(GetErrorString, PASSIVE)                                                                     \
    X(GetLastError, PASSIVE)                                                                       \
    X(GetDriverEntryPointByVersion, PASSIVE)                                                       \
    X(MemGetAddressRange, DRIVER)                                                                  \
    X(MemGetHandleForAddressRange, DRIVER)                                                         \
    X(DeviceGet, DRIVER)                                                                           \
    X(DeviceGetAttribute, DRIVER)                                                                  \
    X(CtxGetCurrent, DRIVER)                                                                       \
    X(CtxSetCurrent, DRIVER)

#define CALL_ENUMERATOR(name, traits) CALL_##name,
typedef enum call { EACH_CALL(CALL_ENUMERATOR) CALL_COUNT } call;

/* The body of a vendor's call: evaluates `work` under the lock, unless the call is refused. */
#define RUN(name, work) call_end(CALL_##name, call_begin(CALL_##name) ? (work) : call_refusal)
bool call_begin(call which);
status call_end(call which, status result);
extern _Thread_local status call_refusal; /* Why call_begin() said no. */

/* For the calls that cannot fail. */
void call_count(call which);

#pragma GCC visibility pop

#endif
