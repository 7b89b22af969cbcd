/* The target's end of a peer's stream. All of it is under `serving_lock`. */
#include "base/error.h"
#include "base/socket.h"
#include "transport/ascend/ascend.h"
#include "transport/ascend/messages.h"
#include "transport/line.h"

#include <stdlib.h>

enum { MESSAGES_PER_TURN = 16 };

typedef struct visitor {
    mw_list node;
    ascend_transport *owner;
    mw_visit *visit; /* valid while the line is open */
    mw_line line;
    mw_task turn, release;
    cann_protocol protocol;
    uint64_t revision; /* of the windows that it was last sent; 0 if it has no valid offer */
    bool holds;        /* it may have work under way on the server */
    bool is_leaving;   /* only its release still counts */
} visitor;

static visitor *visitor_at(mw_list *node)
{
    return mw_container_of(node, visitor, node);
}

void ascend_visitors_tell(ascend_transport *self, cann_protocol protocol, uint32_t verb)
{
    mw_list_for_each (node, &self->visitors) {
        visitor *guest = visitor_at(node);
        if (guest->protocol != protocol || (guest->revision == 0 && !guest->holds))
            continue;
        mw_line_say(&guest->line, verb);
        guest->revision = 0;
        guest->holds &= verb != ASCEND_CUT;
    }
}

bool ascend_visitors_hold(ascend_transport *self, cann_protocol protocol)
{
    mw_list_for_each (node, &self->visitors) {
        if (visitor_at(node)->protocol == protocol && visitor_at(node)->holds)
            return true;
    }
    return false;
}

/* HIXL cannot close one client's link from this end, so all of the server's have to go. */
static void dismiss(visitor *guest)
{
    mw_line_close(&guest->line);
    if (guest->holds)
        ascend_server_cut(guest->owner, guest->protocol);
}

/* ---- Questions ------------------------------------------------------------------------------ */

static void offer(visitor *guest, mw_op op, mw_entry *spans, uint32_t count, const int8_t *verdicts)
{
    const ascend_server *server = &guest->owner->servers[guest->protocol];
    for (uint32_t i = 0; i < count; i++)
        spans[i].length = verdicts[i] == MW_OK ? spans[i].length : 0;
    const ascend_windows *usable = op == MW_WRITE ? &server->writable : &server->windows;
    mw_writer *out = mw_line_begin(&guest->line, ASCEND_OFFER);
    mw_put_bytes(out, verdicts, count);
    mw_put32(out, ascend_windows_fate(usable, spans, count, true));
    mw_put32(out, server->port);
    mw_put32(out, guest->revision != server->revision);
    if (guest->revision != server->revision) {
        ascend_put_windows(out, &server->windows);
        ascend_put_windows(out, &server->writable);
    }
    guest->revision = server->revision;
    mw_line_send(&guest->line);
}

static void answer(visitor *guest, mw_reader *in)
{
    ascend_transport *self = guest->owner;
    cann_protocol protocol = (cann_protocol)mw_get_below(in, ASCEND_PROTOCOLS);
    mw_op op = mw_get32(in) == MW_WRITE ? MW_WRITE : MW_READ;
    mw_entry spans[MW_SLICE_MAX_SPANS];
    uint32_t count = mw_get_spans(in, spans, MW_SLICE_MAX_SPANS);
    mw_require(in, protocol == guest->protocol || !guest->holds);
    mw_require(in, protocol == CANN_HCCS || self->npu.ip.family != 0);
    if (in->malformed)
        return;
    if (protocol != guest->protocol)
        guest->revision = 0;
    guest->protocol = protocol;

    /* In this order, so that whatever is admitted is among the windows. */
    int8_t verdicts[MW_SLICE_MAX_SPANS];
    self->host->admit(guest->visit, op, spans, count, verdicts);
    mw_status status = ascend_server_prepare(self, protocol);
    if (status == MW_OK) {
        offer(guest, op, spans, count, verdicts);
    } else if (status == MW_PENDING) {
        mw_line_say(&guest->line, ASCEND_LATER);
    } else {
        const char *cause = mw_last_error();
        mw_put_bytes(mw_line_begin(&guest->line, ASCEND_TROUBLE), cause, strlen(cause));
        mw_line_send(&guest->line);
    }
}

static void obey(mw_line *line, uint32_t verb, mw_reader *in)
{
    visitor *guest = mw_container_of(line, visitor, line);
    if (verb == ASCEND_RELEASE) {
        guest->holds = false;
        ascend_server_settle(guest->owner, guest->protocol);
    } else if (verb == ASCEND_ASK && !guest->is_leaving) {
        answer(guest, in);
    } else if (verb == ASCEND_CLAIM && !guest->is_leaving && guest->revision != 0) {
        guest->holds = true; /* without a valid offer, a recall has crossed the claim */
        mw_line_say(&guest->line, ASCEND_GRANTED);
    }
}

/* ---- Coming and going ----------------------------------------------------------------------- */

static void take_turn(visitor *guest)
{
    pthread_mutex_lock(&guest->owner->serving_lock);
    mw_status status = mw_line_serve(&guest->line, MESSAGES_PER_TURN, obey);
    if (status == MW_OK)
        mw_loop_post(guest->line.loop, &guest->turn);
    else if (status != MW_PENDING)
        dismiss(guest);
    pthread_mutex_unlock(&guest->owner->serving_lock);
}

static void on_line(mw_watch *watch, uint32_t events)
{
    (void)events;
    take_turn(mw_container_of(watch, visitor, line.watch));
}

static void on_turn(mw_task *task)
{
    take_turn(mw_container_of(task, visitor, turn));
}

static void on_release(mw_task *task)
{
    free(mw_container_of(task, visitor, release));
}

mw_status ascend_accept(void *transport, mw_visit *visit, void **served, uint32_t stream, int fd)
{
    (void)stream;
    ascend_transport *self = transport;
    visitor *guest = malloc(sizeof *guest);
    if (!guest) {
        mw_socket_abort(fd);
        return mw_fail_no_memory("its record");
    }
    *guest = (visitor){.owner = self,
                       .visit = visit,
                       .line = {{on_line, .fd = -1}, self->visitors_loop, .lockstep = true}};
    mw_task_init(&guest->turn, on_turn);
    mw_task_init(&guest->release, on_release);
    *served = guest;
    pthread_mutex_lock(&self->serving_lock);
    mw_list_append(&self->visitors, &guest->node);
    mw_status status = mw_line_open(&guest->line, fd);
    if (status == MW_OK) {
        ascend_put_npu(mw_line_begin(&guest->line, ASCEND_WELCOME), &self->npu);
        mw_line_send(&guest->line);
    }
    pthread_mutex_unlock(&self->serving_lock);
    return status;
}

void ascend_retire(void *served)
{
    visitor *guest = served;
    ascend_transport *self = guest->owner;
    pthread_mutex_lock(&self->serving_lock);
    guest->is_leaving = true;
    /* A release that is still unread spares the other peers a cut. */
    mw_line_serve(&guest->line, MESSAGES_PER_TURN, obey);
    dismiss(guest);
    mw_list_remove(&guest->node);
    pthread_mutex_unlock(&self->serving_lock);
    mw_loop_post(self->visitors_loop, &guest->release); /* after its last event and task */
}
