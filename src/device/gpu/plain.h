/* For a vendor's names.h, where the runtime has nothing beyond the calls that all have. */
#ifndef MW_GPU_PLAIN_H
#define MW_GPU_PLAIN_H

#include <moonwire/device.h>

/* What a thread had before gpu_enter(). */
typedef struct gpu_scope {
    int device; /* -1 if there is nothing to put back */
} gpu_scope;

static inline GPU(Error_t) gpu_enter(int index, gpu_scope *scope)
{
    int current = index;
    GPU(Error_t) error = index < 0 ? GPU(Success) : GPU(GetDevice)(&current);
    scope->device = error == GPU(Success) && current != index ? current : -1;
    return scope->device < 0 ? error : GPU(SetDevice)(index);
}

static inline bool gpu_leave(const gpu_scope *scope)
{
    return scope->device < 0 || GPU(SetDevice)(scope->device) == GPU(Success);
}

static inline bool gpu_copy_batch(GPU(Stream_t) stream, const mw_device_copy *copies, size_t count)
{
    (void)stream, (void)copies, (void)count;
    return false;
}

static inline void gpu_note_abilities(int index, mw_place *place)
{
    (void)index, (void)place;
}

static inline int gpu_dma_buf(int index, uint64_t start, uint64_t length)
{
    (void)index, (void)start, (void)length;
    return -1;
}

#endif
