/* The Ascend transport: one NPU's one-sided transfers through HIXL.
 *
 * A target runs a HIXL server for each protocol, and an initiator a client for each peer. A client
 * sees only what both ends had registered when it connected, and a server lets go of memory only
 * when it is destroyed. So a change of memory replaces the one or the other, and the two ends agree
 * on that over a stream of the engine's.
 *
 * Locks, outermost first: a link's or `serving_lock`, then `memory_lock`. */
#ifndef MW_TRANSPORT_ASCEND_H
#define MW_TRANSPORT_ASCEND_H

#include "base/address.h"
#include "base/log.h"
#include "base/loop.h"
#include "base/region_tree.h"
#include "base/thread.h"
#include "device/ascend/module.h"
#include "transport/ascend/npu.h"
#include "transport/ascend/windows.h"

/* How long work in flight gets to finish when its memory or its server must go. */
#define ASCEND_GRACE MW_SECOND

typedef struct ascend_server {
    cann_server handle; /* NULL until a peer next needs it */
    atomic_uint port;
    ascend_windows windows, writable;
    uint64_t revision;      /* of the memory that they show */
    int64_t recalled_until; /* unless 0, it ends when its peers have let go, or then */
} ascend_server;

typedef struct ascend_transport {
    /* Fixed once the engine has started. */
    const mw_transport_host *host;
    mw_core *core;
    const ascend_module *module;
    int device; /* ACL's number for it */
    ascend_npu npu;
    bool asked_for; /* by the engine's name, protocol or settings */
    char host_ip[MW_HOST_SIZE];
    mw_address control_address;
    cann_protocol first_protocol; /* whose server has the well-known port */
    /* Two, so that a server's slow calls hold up none of our own transfers. */
    mw_loop *links_loop, *visitors_loop;

    atomic_uint warned; /* a bit for each warning that is given only once */

    pthread_mutex_t memory_lock;
    mw_region_tree regions;
    _Atomic uint64_t revision;
    mw_list clients;
    mw_bell client_gone;

    pthread_mutex_t serving_lock;
    ascend_server servers[ASCEND_PROTOCOLS];
    mw_list visitors;
    mw_bell server_gone;
} ascend_transport;

static inline int64_t ascend_setting(const ascend_transport *self, const char *name)
{
    return self->host->number_setting(self->core, name);
}

#define ascend_log(self, ...) mw_log((mw_log_level)ascend_setting(self, "log_level"), __VA_ARGS__)

/* calls.c. Text is NULL on success, and else the cause, valid until the thread's next call. */

/* Needs the NPU's context. */
#define ASCEND_CALL(self, name, ...)                                                               \
    ((self)->module->explain(#name, (uint32_t)(self)->module->calls->name(__VA_ARGS__)))

/* Runs `attempt` in the NPU's context until it succeeds, or ascend_retries have been used up. */
typedef const char *(*ascend_attempt)(ascend_transport *self, void *argument);
const char *ascend_insist(ascend_transport *self, ascend_attempt attempt, void *argument);

/* A destroy call, which frees the handle even when it fails. */
void ascend_destroy(ascend_transport *self, uint32_t (*destroy)(void *handle), void *handle);

/* Registers the window with a server or client, or marks it refused. */
typedef uint32_t (*ascend_registrar)(void *handle, const char *tag, const cann_memory *memory,
                                     cann_registration *registration);
void ascend_register(ascend_transport *self, ascend_registrar registrar, void *handle,
                     ascend_window *window);

/* identity.c: choosing the engine's NPU, and telling others of it. */

mw_status ascend_identify(ascend_transport *self);
char *ascend_metadata(void *transport);
char *ascend_describe(void *transport);

/* memory.c */

mw_status ascend_add_memory(void *transport, const mw_memory *memory, void **key);
void ascend_open_memory(void *key);
mw_status ascend_drain(void *transport, void *key, int64_t deadline_ns);
void ascend_remove_memory(void *transport, void *key);

/* Under `memory_lock`. Replaces `windows` with those of the regions that give at least this access.
 * False: out of memory. */
bool ascend_gather(ascend_transport *self, mw_access access, ascend_windows *windows);

/* server.c. The first three are under `serving_lock`. */

/* Starts the server if need be, and gives it all the memory that peers may use. MW_PENDING: it is
 * being replaced. */
mw_status ascend_server_prepare(ascend_transport *self, cann_protocol protocol);
/* Ends a recalled server if it is no longer in use, or its time is up. */
void ascend_server_settle(ascend_transport *self, cann_protocol protocol);
/* Ends it now. Afterwards nothing that its peers have sent can land. */
void ascend_server_cut(ascend_transport *self, cann_protocol protocol);

/* Where the server listens on the NPU's own NIC. */
unsigned ascend_nic_port(const ascend_transport *self, cann_protocol protocol);

/* Recalls the servers that have any of the range. */
void ascend_servers_withdraw(ascend_transport *self, uint64_t start, uint64_t end);
mw_status ascend_fence(void *transport, int64_t deadline_ns);

/* visitor.c. The first two are under `serving_lock`. */

/* Sends ASCEND_RECALL or ASCEND_CUT to the server's peers. */
void ascend_visitors_tell(ascend_transport *self, cann_protocol protocol, uint32_t verb);
bool ascend_visitors_hold(ascend_transport *self, cann_protocol protocol);

mw_status ascend_accept(void *transport, mw_visit *visit, void **served, uint32_t stream, int fd);
void ascend_retire(void *served);

#endif
