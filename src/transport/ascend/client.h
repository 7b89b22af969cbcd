/* One HIXL client: a connection to a peer's server, for the memory that both had at the time. */
#ifndef MW_TRANSPORT_ASCEND_CLIENT_H
#define MW_TRANSPORT_ASCEND_CLIENT_H

#include "transport/ascend/ascend.h"

/* Where a peer's server is, and what it has. */
typedef struct ascend_offer {
    cann_protocol protocol;
    ascend_npu npu;
    char control_ip[MW_HOST_SIZE];
    uint32_t port;
    ascend_windows readable, writable;
} ascend_offer;

typedef struct ascend_client {
    ascend_transport *owner;
    ascend_offer offer;
    _Atomic int64_t evicted_by; /* unless 0, some of its memory is going, and it must by then */
    atomic_bool settled;        /* connecting has ended, and the next three may be read */
    cann_client handle;
    ascend_windows local;
    char failure[224]; /* or "" */

    /* Under `memory_lock`. */
    mw_list node;
    mw_task *news; /* NULL once it has been dropped */
} ascend_client;

/* Starts connecting, on a helper thread. `news` is posted to the links' loop when the client has
 * settled or is evicted. */
mw_status ascend_client_start(ascend_transport *self, const ascend_offer *offer, mw_task *news,
                              ascend_client **started);

/* Ends its batches. One that is still connecting has none, and goes when it has settled. */
void ascend_client_drop(ascend_client *client);

/* Returns once no client has any of the range registered. */
void ascend_clients_evict(ascend_transport *self, uint64_t start, uint64_t end);

/* Under `memory_lock`. Our own windows, judged for the protocol. */
bool ascend_gather_local(ascend_transport *self, cann_protocol protocol, ascend_windows *windows);

#endif
