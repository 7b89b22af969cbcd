/* Ordinary memory, as location "cpu". */
#include "base/common.h"

#include <moonwire/device.h>

#include <errno.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The futex calls below are the one way to have the kernel try an access, and report a fault as
 * an error, that changes no byte and that every kernel and sandbox allows. */

static bool can_read(uint64_t word)
{
    uint32_t unused = 0;
    return syscall(SYS_futex, mw_pointer(word), FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &unused, 0) >=
               0 ||
           errno != EFAULT;
}

static bool can_write(uint64_t word)
{
    uint32_t unused = 0;
    int add_zero = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 1);
    return syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0L, mw_pointer(word), add_zero) >=
               0 ||
           errno != EFAULT;
}

/* Catches the usual mistakes, such as a GPU's pointer or a wrong length, before a peer's request
 * turns them into a crash. Only the two ends are tried, so that large ranges stay untouched. */
static const char *identify(mw_memory *memory)
{
    uint64_t start = (uintptr_t)memory->address;
    uint64_t end = start + memory->length;
    uint64_t first_page = start - start % (uint64_t)sysconf(_SC_PAGESIZE);
    if (msync(mw_pointer(first_page), end - first_page, MS_ASYNC) != 0 && errno == ENOMEM)
        return "part of the range is not mapped";

    uint64_t first_word = start & ~UINT64_C(3);
    uint64_t last_word = (end - 1) & ~UINT64_C(3);
    if (!can_read(first_word) || !can_read(last_word))
        return "the processor cannot read it; if it is a device's, see `moonwire info` for those "
               "supported";
    memory->cpu_accessible = true;
    memory->writable = can_write(first_word) && can_write(last_word);
    return NULL;
}

const mw_device_ops mw_device_host = {
    .size = sizeof(mw_device_ops),
    .version = MW_DEVICE_VERSION,
    .name = "cpu",
    .identify = identify,
};
