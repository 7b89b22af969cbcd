/* The transport for Mooncake's nodes: its shared state, and its two halves. */
#ifndef MW_MOONCAKE_MOONCAKE_H
#define MW_MOONCAKE_MOONCAKE_H

#include "base/loop.h"
#include "transport/staged.h"

#include <moonwire/transport.h>

#include <stdatomic.h>

enum { CAKE_MOST_THREADS = 4, CAKE_READS_PER_TURN = 8 };

typedef struct cake_thread {
    mw_loop *loop;
    mw_list connections; /* the loop's own: the inbound ones */
} cake_thread;

typedef struct cake_transport {
    const mw_transport_host *host;
    mw_core *core;
    atomic_uint thread_count; /* 0 until a Mooncake node turns up */
    unsigned threads_dealt;
    atomic_uint connection_count;
    cake_thread threads[CAKE_MOST_THREADS];
} cake_transport;

static inline mw_stager cake_stager(const cake_transport *cake)
{
    return (mw_stager){cake->host, cake->core};
}

/* Control thread. Gives the threads in turn, and starts them if need be. NULL if that fails. */
cake_thread *cake_next_thread(cake_transport *cake);

/* initiator.c */
mw_status cake_link_create(void *transport, mw_route *route, void **created);
void cake_link_destroy(void *handle);
void cake_learn(void *handle, const mw_published *published);
void cake_reset(void *handle);

/* target.c */
mw_status cake_accept(void *transport, mw_visit *visit, void **served, uint32_t stream, int fd);
void cake_retire(void *transport);
mw_status cake_fence(void *transport, int64_t deadline);

#endif
