#include "parts.h"

#include <poll.h>
#include <sys/eventfd.h>

void doorbell_ring(int fd)
{
    eventfd_write(fd, 1);
}

/* Rings first, because the application decides whether reading a silent one would block. */
void doorbell_clear(int fd)
{
    eventfd_t rings;
    doorbell_ring(fd);
    eventfd_read(fd, &rings);
}

bool doorbell_wait(int fd, int timeout_ms)
{
    if (timeout_ms == 0)
        return false;
    unlock_model();
    int ready = poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms);
    lock_model();
    return ready > 0;
}
