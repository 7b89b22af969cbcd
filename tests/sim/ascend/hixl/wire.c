#include "wire.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

bool wire_parse(const char *ip, uint32_t port, wire_address *address)
{
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = v4.sin_port};
    if (inet_pton(AF_INET, ip, &v4.sin_addr) == 1) {
        if (ntohl(v4.sin_addr.s_addr) >> 24 != IN_LOOPBACKNET)
            v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        address->length = sizeof v4;
        memcpy(&address->storage, &v4, sizeof v4);
        return true;
    }
    if (inet_pton(AF_INET6, ip, &v6.sin6_addr) != 1)
        return false;
    v6.sin6_addr = in6addr_loopback;
    address->length = sizeof v6;
    memcpy(&address->storage, &v6, sizeof v6);
    return true;
}

/* Accepted sockets inherit the options. */
static int open_socket(const wire_address *address, int flags)
{
    int fd = socket(address->storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
    if (fd >= 0) {
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    }
    return fd;
}

int wire_listen(const wire_address *address, uint32_t backlog)
{
    int fd = open_socket(address, SOCK_NONBLOCK);
    if (fd < 0)
        return -1;
    if (bind(fd, (const struct sockaddr *)&address->storage, address->length) == 0 &&
        listen(fd, (int)backlog) == 0)
        return fd;
    close(fd);
    return -1;
}

void wire_set_timeout(int fd, uint32_t timeout_ms)
{
    struct timeval limit = {timeout_ms / 1000, timeout_ms % 1000 * 1000L};
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

int wire_connect(const wire_address *address, uint32_t timeout_ms)
{
    int fd = open_socket(address, 0);
    if (fd < 0)
        return -1;
    wire_set_timeout(fd, MW_MAX(timeout_ms, 1));
    if (connect(fd, (const struct sockaddr *)&address->storage, address->length) == 0)
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

static ssize_t move_some(int fd, struct msghdr *message, unsigned how)
{
    bool sending = how & WIRE_SEND;
    if (!(how & WIRE_AS_TARGET))
        return sending ? sendmsg(fd, message, MSG_NOSIGNAL) : recvmsg(fd, message, 0);

    /* What a departed client left in the socket must not land. */
    if (wire_hung_up(fd))
        return 0;
    /* Unseen by ThreadSanitizer, as DMA is: it is the other process that orders these accesses. */
    return syscall(sending ? SYS_sendmsg : SYS_recvmsg, fd, message, sending ? MSG_NOSIGNAL : 0);
}

bool wire_move(int fd, struct iovec *pieces, size_t count, unsigned how)
{
    while (count > 0) {
        struct msghdr message = {.msg_iov = pieces, .msg_iovlen = MW_MIN(count, IOV_MAX)};
        errno = 0;
        ssize_t moved = move_some(fd, &message, how);
        if (moved < 0 && errno == EINTR)
            continue;
        if (moved <= 0)
            return false;
        size_t left = (size_t)moved;
        for (; count > 0 && left >= pieces->iov_len; pieces++, count--)
            left -= pieces->iov_len;
        if (count > 0)
            *pieces = (struct iovec){(char *)pieces->iov_base + left, pieces->iov_len - left};
    }
    return true;
}

bool wire_send(int fd, const void *data, size_t bytes)
{
    return wire_move(fd, &(struct iovec){(void *)data, bytes}, bytes > 0, WIRE_SEND);
}

bool wire_receive(int fd, void *data, size_t bytes)
{
    return wire_move(fd, &(struct iovec){data, bytes}, bytes > 0, WIRE_RECEIVE);
}

bool wire_hung_up(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) > 0;
}

void wire_close(int fd)
{
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    close(fd);
}

pthread_t wire_start_thread(void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    pthread_t thread;
    if (pthread_create(&thread, NULL, run, argument) != 0)
        npu_rule_broken("the simulator needs threads of its own");
    pthread_sigmask(SIG_SETMASK, &usual, NULL);
    return thread;
}
