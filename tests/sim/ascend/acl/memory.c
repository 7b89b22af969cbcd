/* Device memory is a range of addresses that fault, whose bytes are mapped elsewhere. */
#include "npu.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HOST = -1, SMALL_PAGE = 4096, LAZY = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE };

#define DEVICE_CAPACITY ((size_t)64 << 30)

typedef struct allocation {
    int device;
    char *view;
    void *reservation; /* NULL for host memory. */
    size_t reserved;
    atomic_long holds;
} allocation;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static npu_ranges allocations;

/* Returns an address that lies `skew` bytes past an aligned one, or NULL. */
static char *reserve(allocation *block, size_t bytes, size_t skew, void *hint)
{
    if (hint && (uintptr_t)hint % CANN_HCCS_ALIGNMENT == 0) {
        block->reserved = bytes;
        block->reservation = mmap(hint, bytes, PROT_NONE, LAZY, -1, 0);
        if (block->reservation == hint)
            return hint;
        if (block->reservation != MAP_FAILED)
            munmap(block->reservation, bytes);
    }
    block->reserved = CANN_HCCS_ALIGNMENT + skew + bytes;
    block->reservation = mmap(NULL, block->reserved, PROT_NONE, LAZY, -1, 0);
    if (block->reservation == MAP_FAILED)
        return NULL;
    return (char *)block->reservation + -(uintptr_t)block->reservation % CANN_HCCS_ALIGNMENT + skew;
}

static void *allocate(int device, size_t bytes, size_t skew, int fd, void *hint)
{
    if (bytes > DEVICE_CAPACITY)
        return NULL;
    char *view = mmap(NULL, bytes, PROT_READ | PROT_WRITE, fd < 0 ? LAZY : MAP_SHARED, fd, 0);
    if (view == MAP_FAILED)
        return NULL;
    allocation *block = npu_allocate(sizeof *block);
    block->device = device;
    block->view = view;
    char *start = device == HOST ? view : reserve(block, bytes, skew, hint);
    if (!start) {
        munmap(view, bytes);
        free(block);
        return NULL;
    }
    pthread_mutex_lock(&lock);
    if (!npu_ranges_add(&allocations, (npu_range){(uintptr_t)start, bytes, block}))
        npu_rule_broken("only ACL may unmap the memory that it allocated");
    pthread_mutex_unlock(&lock);
    npu_count_objects(1);
    return start;
}

static int release(void *memory, bool on_host)
{
    pthread_mutex_lock(&lock);
    npu_range *range = npu_ranges_find(&allocations, (uintptr_t)memory, 1);
    allocation *block = range && range->start == (uintptr_t)memory ? range->item : NULL;
    if (!block || (block->device == HOST) != on_host) {
        pthread_mutex_unlock(&lock);
        return npu_refuse(CANN_RUNTIME_BAD_ARGUMENT, "that is no allocation of this kind");
    }
    size_t bytes = range->bytes;
    npu_ranges_remove(&allocations, range);
    pthread_mutex_unlock(&lock);

    if (block->holds > 0)
        npu_rule_broken("memory must not be freed while it is registered or being copied");
    munmap(block->view, bytes);
    if (block->reservation)
        munmap(block->reservation, block->reserved);
    free(block);
    npu_count_objects(-1);
    return CANN_OK;
}

bool npu_hold_memory(const void *start, size_t bytes, npu_hold *hold)
{
    uintptr_t address = (uintptr_t)start;
    *hold = (npu_hold){.view = mw_pointer(address), .device = HOST};
    pthread_mutex_lock(&lock);
    const npu_range *range = npu_ranges_find(&allocations, address, 1);
    bool fits = start && bytes <= (range ? range->start + range->bytes : UINTPTR_MAX) - address;
    if (range && fits) {
        allocation *block = range->item;
        block->holds++;
        *hold = (npu_hold){block, block->view + (address - range->start), block->device};
    }
    pthread_mutex_unlock(&lock);
    return fits;
}

void npu_release_memory(const npu_hold *hold)
{
    if (hold->allocation)
        hold->allocation->holds--;
}

static int hand_out(const char *symbol, void **memory, size_t bytes, int device, size_t skew)
{
    int code = npu_enter(symbol);
    if (code)
        return code;
    if (bytes == 0)
        return npu_refuse(CANN_ACL_BAD_ARGUMENT, "an allocation cannot be empty");
    *memory = allocate(device, bytes, skew, -1, NULL);
    return *memory ? CANN_OK : npu_refuse(CANN_RUNTIME_NO_MEMORY, "there is not that much memory");
}

/* Only one policy promises alignment, so the others never give it. */
int aclrtMalloc(void **memory, size_t bytes, cann_pages pages)
{
    return hand_out(__func__, memory, bytes, npu_current_device(),
                    pages == CANN_PAGES_HUGE ? 0 : SMALL_PAGE);
}

int aclrtMallocHost(void **memory, size_t bytes)
{
    return hand_out(__func__, memory, bytes, HOST, 0);
}

int aclrtFree(void *memory)
{
    int code = npu_enter(__func__);
    return code ? code : release(memory, false);
}

int aclrtFreeHost(void *memory)
{
    int code = npu_enter(__func__);
    return code ? code : release(memory, true);
}

int aclrtPointerGetAttributes(const void *pointer, cann_pointer_facts *facts)
{
    if (npu_call_fails(__func__))
        return CANN_RUNTIME_INTERNAL;
    npu_hold hold;
    if (!npu_hold_memory(pointer, 1, &hold) || !hold.allocation)
        return npu_refuse(CANN_RUNTIME_BAD_ARGUMENT, "ACL did not allocate that memory");
    *facts = (cann_pointer_facts){.place = CANN_PLACE_HOST, .page_bytes = SMALL_PAGE};
    if (hold.device != HOST) {
        facts->place = CANN_PLACE_DEVICE;
        facts->device = (uint32_t)hold.device;
    }
    npu_release_memory(&hold);
    return CANN_OK;
}

void *sim_npu_adopt(int device, int fd, size_t bytes, void *address_hint)
{
    npu_identity npu;
    return npu_identify(device, &npu) ? allocate(device, bytes, 0, fd, address_hint) : NULL;
}

void *sim_npu_malloc(int device, size_t bytes)
{
    return sim_npu_adopt(device, -1, bytes, NULL);
}

void sim_npu_free(void *memory)
{
    if (memory && release(memory, false) != CANN_OK)
        npu_rule_broken("sim_npu_free takes the start of a device allocation");
}

void *sim_npu_view(const void *pointer)
{
    npu_hold hold;
    npu_hold_memory(pointer, 1, &hold);
    npu_release_memory(&hold);
    return hold.view;
}
