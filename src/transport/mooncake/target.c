/* Serving Mooncake's nodes. Each connection belongs to one I/O thread and so needs no lock.
 * An idle one is never closed, since a node that pools them would fail its next request. */
#include "base/error.h"
#include "base/socket.h"
#include "transport/mooncake/mooncake.h"
#include "transport/mooncake/protocol.h"
#include "transport/tcp/stream.h"

#include <stdlib.h>

/* A node that does not pool opens one for each entry. */
enum { MOST_CONNECTIONS = 16384 };

typedef enum served_state { AWAITING, RECEIVING, SENDING, REFUSING, DISCARDING } served_state;

typedef struct connection {
    mw_watch watch;
    mw_task arrival;
    mw_list node;
    cake_transport *cake;
    cake_thread *thread;
    mw_visit *visit;

    served_state state;
    cake_header request;
    mw_entry span;
    tcp_payload incoming;
    tcp_output output;
    uint8_t status[CAKE_STATUS_BYTES];
    tcp_input input;
} connection;

static void drop(connection *served, void (*close_socket)(int fd))
{
    int fd = served->watch.fd;
    if (mw_list_linked(&served->node))
        mw_loop_unwatch(served->thread->loop, &served->watch);
    close_socket(fd);
    mw_list_remove(&served->node);
    atomic_fetch_sub(&served->cake->connection_count, 1);
    free(served);
}

static bool is_admitted(const connection *served)
{
    int8_t verdict = MW_OK;
    return served->span.length > 0 && served->cake->host->admit(served->visit, served->request.op,
                                                                &served->span, 1, &verdict) == 0;
}

static void reply(connection *served, bool accepted)
{
    mw_op op = served->request.op;
    served->cake->host->count(served->visit, op, accepted ? served->span.length : 0, 1, !accepted);
    mw_store64(served->status, accepted ? CAKE_ACCEPTED : CAKE_REFUSED);
    served->output =
        (tcp_output){.head = served->status,
                     .head_bytes = served->request.acknowledged ? CAKE_STATUS_BYTES : 0,
                     .payload = tcp_payload_of(&served->span, accepted && op == MW_READ)};
    served->state = accepted ? SENDING : REFUSING;
}

static tcp_result read_request(connection *served)
{
    const uint8_t *bytes = NULL;
    tcp_result result = tcp_peek(served->watch.fd, &served->input, CAKE_HEADER_BYTES, &bytes);
    if (result != TCP_DONE)
        return result;
    if (!cake_header_decode(bytes, &served->request)) {
        errno = EBADMSG;
        return TCP_BROKEN;
    }
    tcp_consume(&served->input, CAKE_HEADER_BYTES);
    const cake_header *request = &served->request;
    served->span = (mw_entry){mw_pointer(request->address), request->address, request->length};
    bool admitted = is_admitted(served);
    if (admitted && request->op == MW_WRITE) {
        served->incoming = tcp_payload_of(&served->span, 1);
        served->state = RECEIVING;
    } else {
        reply(served, admitted);
    }
    return TCP_DONE;
}

/* Closing over unread data would reset the connection, and might take the status with it. */
static tcp_result refuse(connection *served)
{
    errno = EBADMSG;
    tcp_result result = served->request.acknowledged
                            ? tcp_send(cake_stager(served->cake), served->watch.fd, &served->output)
                            : TCP_BROKEN;
    if (result == TCP_DONE) {
        shutdown(served->watch.fd, SHUT_WR);
        served->span = (mw_entry){.length = UINT64_MAX};
        served->incoming = tcp_payload_of(&served->span, 1);
        served->state = DISCARDING;
    }
    return result;
}

static tcp_result step(connection *served)
{
    if (served->state == AWAITING)
        return read_request(served);
    if (served->state == REFUSING)
        return refuse(served);
    bool sending = served->state == SENDING;
    tcp_result result = sending
                            ? tcp_send(cake_stager(served->cake), served->watch.fd, &served->output)
                            : tcp_receive(cake_stager(served->cake), served->watch.fd,
                                          &served->input, &served->incoming);
    if (result == TCP_DONE && sending)
        served->state = AWAITING;
    else if (result == TCP_DONE)
        reply(served, true);
    return result;
}

static void on_ready(mw_watch *watch, uint32_t events)
{
    (void)events;
    connection *served = mw_container_of(watch, connection, watch);
    served->input.reads_left = CAKE_READS_PER_TURN;
    tcp_result result = TCP_DONE;
    while (result == TCP_DONE)
        result = step(served);
    bool sending = served->state == SENDING || served->state == REFUSING;
    if (result == TCP_WAIT)
        mw_loop_rewatch(served->thread->loop, watch, sending ? EPOLLOUT : EPOLLIN);
    else
        drop(served, errno == 0 ? mw_socket_close : mw_socket_abort);
}

static void on_arrival(mw_task *task)
{
    connection *served = mw_container_of(task, connection, arrival);
    int fd = served->watch.fd;
    if (mw_loop_watch(served->thread->loop, &served->watch, fd, EPOLLIN) == MW_OK) {
        mw_list_append(&served->thread->connections, &served->node);
        return;
    }
    served->watch.fd = fd;
    drop(served, mw_socket_abort);
}

mw_status cake_accept(void *transport, mw_visit *visit, void **served, uint32_t stream, int fd)
{
    (void)stream;
    cake_transport *cake = transport;
    cake_thread *thread = cake_next_thread(cake);
    bool has_room = atomic_load(&cake->connection_count) < MOST_CONNECTIONS;
    connection *fresh = thread && has_room ? malloc(sizeof *fresh) : NULL;
    if (!fresh) {
        mw_socket_abort(fd);
        return mw_fail(MW_ERR_LIMIT, "there are %u connections, and no room for more",
                       atomic_load(&cake->connection_count));
    }
    memset(fresh, 0, offsetof(connection, input.buffer));
    fresh->watch = (mw_watch){.ready = on_ready, .fd = fd};
    fresh->cake = cake;
    fresh->thread = thread;
    fresh->visit = visit;
    mw_list_init(&fresh->node);
    mw_task_init(&fresh->arrival, on_arrival);
    atomic_fetch_add(&cake->connection_count, 1);
    *served = cake;
    mw_loop_post(thread->loop, &fresh->arrival);
    return MW_OK;
}

static void on_each_thread(cake_transport *cake, void (*function)(void *thread))
{
    for (unsigned i = 0; i < cake->thread_count && atomic_load(&cake->connection_count) > 0; i++)
        mw_loop_call(cake->threads[i].loop, function, &cake->threads[i]);
}

static void drop_all(void *thread)
{
    mw_list_for_each (node, &((cake_thread *)thread)->connections)
        drop(mw_container_of(node, connection, node), mw_socket_abort);
}

void cake_retire(void *transport)
{
    on_each_thread(transport, drop_all);
}

static void drop_trespassers(void *thread)
{
    mw_list_for_each (node, &((cake_thread *)thread)->connections) {
        connection *served = mw_container_of(node, connection, node);
        bool uses_memory = served->state == RECEIVING ||
                           (served->state == SENDING && served->request.op == MW_READ);
        if (uses_memory && !is_admitted(served))
            drop(served, mw_socket_abort);
    }
}

/* Never busy: our own threads do the copying. */
mw_status cake_fence(void *transport, int64_t deadline)
{
    (void)deadline;
    on_each_thread(transport, drop_trespassers);
    return MW_OK;
}
