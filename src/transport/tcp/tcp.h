/* The TCP transport's shared state, and its two halves. */
#ifndef MW_TCP_TCP_H
#define MW_TCP_TCP_H

#include "base/loop.h"

#include <moonwire/transport.h>

#include <stdatomic.h>

/* A connection's turn on its thread, so that a busy one does not hold up the others. */
enum { TCP_READS_PER_TURN = 4 };

typedef struct tcp_thread {
    mw_loop *loop;
    mw_list mid_frame; /* the loop's own: inbound connections that hold admitted spans */
    atomic_uint mid_frame_count;
} tcp_thread;

typedef struct tcp_transport {
    const mw_transport_host *host;
    mw_core *core;
    unsigned bulk_connections;
    uint64_t frame_bytes;
    bool checksum;
    int64_t spin;
    atomic_uint threads_dealt;
    unsigned thread_count;
    tcp_thread threads[];
} tcp_transport;

/* A peer's streams go to consecutive threads. This deals out, in turn, where they start. */
static inline unsigned tcp_first_thread(tcp_transport *tcp)
{
    return atomic_fetch_add(&tcp->threads_dealt, 1);
}

/* initiator.c */
mw_status tcp_link_create(void *transport, mw_route *route, void **created);
void tcp_link_destroy(void *handle);
void tcp_adopt(void *handle, uint32_t stream, int fd);
void tcp_reset(void *handle);

/* target.c */
mw_status tcp_accept(void *transport, mw_visit *visit, void **served, uint32_t stream, int fd);
void tcp_retire(void *served);
mw_status tcp_fence(void *transport, int64_t deadline);

#endif
