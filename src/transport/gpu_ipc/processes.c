#include "transport/gpu_ipc/processes.h"

#include "base/random.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint64_t own_token(void)
{
    static _Atomic uint64_t token;
    atomic_compare_exchange_strong(&token, &(uint64_t){0}, mw_random_id());
    return token;
}

bool ipc_own_process(ipc_process *process)
{
    struct stat id_space;
    *process = (ipc_process){.id = (uint32_t)getpid(), .token = own_token()};
    if (stat("/proc/self/ns/pid", &id_space) == 0)
        process->id_space = id_space.st_ino;
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool known = read(fd, process->boot_id, IPC_BOOT_ID_BYTES) == IPC_BOOT_ID_BYTES;
    close(fd);
    return known;
}

bool ipc_same_machine(const ipc_process *a, const ipc_process *b)
{
    return memcmp(a->boot_id, b->boot_id, IPC_BOOT_ID_BYTES) == 0;
}

bool ipc_same_process(const ipc_process *a, const ipc_process *b)
{
    return a->token == b->token && a->id == b->id && a->id_space == b->id_space;
}

int ipc_watch_process(const ipc_process *ours, const ipc_process *theirs)
{
    if (ours->id_space == 0 || ours->id_space != theirs->id_space)
        return -1;
    return (int)syscall(SYS_pidfd_open, (pid_t)theirs->id, 0);
}

bool ipc_process_has_ended(int process_fd)
{
    return poll(&(struct pollfd){.fd = process_fd, .events = POLLIN}, 1, 0) > 0;
}
