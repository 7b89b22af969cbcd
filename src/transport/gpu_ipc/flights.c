/* Turning slices into copies on a stream, and seeing them land. */
#include "base/error.h"
#include "transport/gpu_ipc/link.h"

#include <stdlib.h>

enum { COPIES_PER_CALL = 256, WAIT_ATTEMPTS = 3 };

/* Cancelling and unregistering wait for what is in flight, which this keeps to milliseconds. */
#define LARGEST_SLICE (32 * MW_MIB)

/* A queue's stream on one device, with an event for each flight. */
struct ipc_belt {
    ipc_belt *next;
    const mw_device_ops *device;
    int index;
    void *stream;
    void *events[IPC_FLIGHTS];
};

static void free_belt(ipc_belt *belt)
{
    for (unsigned i = 0; i < IPC_FLIGHTS && belt->events[i]; i++)
        belt->device->event_destroy(belt->index, belt->events[i]);
    if (belt->stream)
        belt->device->stream_destroy(belt->index, belt->stream);
    free(belt);
}

void ipc_belts_free(ipc_queue *queue)
{
    while (queue->belts) {
        ipc_belt *belt = queue->belts;
        queue->belts = belt->next;
        free_belt(belt);
    }
}

static ipc_belt *belt_for(ipc_link *link, ipc_queue *queue, const mw_stretch *local)
{
    for (ipc_belt *belt = queue->belts; belt; belt = belt->next) {
        if (belt->device == local->device && belt->index == local->index)
            return belt;
    }
    ipc_belt *made = malloc(sizeof *made);
    if (!made)
        return NULL;
    *made = (ipc_belt){queue->belts, local->device, local->index};
    const char *failure = made->device->stream_create(made->index, &made->stream);
    for (unsigned i = 0; i < IPC_FLIGHTS && !failure; i++)
        failure = made->device->event_create(made->index, &made->events[i]);
    if (!failure)
        return queue->belts = made;
    ipc_link_warn_once(link, failure);
    free_belt(made);
    return NULL;
}

/* ---- Walking a slice ------------------------------------------------------------------------ */

/* Goes through a slice in pieces that lie in one registration on each side. */
typedef struct walk {
    ipc_link *link;
    const mw_slice *slice;
    uint32_t span;
    uint64_t offset;
    mw_stretch local;
    ipc_grant *grant; /* NULL if the piece has none */
    mw_entry piece;
} walk;

static bool step(walk *at)
{
    at->offset += at->piece.length;
    for (; at->span < at->slice->count && at->offset == at->slice->spans[at->span].length;
         at->span++)
        at->offset = 0;
    if (at->span == at->slice->count)
        return false;
    const mw_entry *span = &at->slice->spans[at->span];
    uint64_t local = (uintptr_t)span->local + at->offset;
    uint64_t remote = span->remote + at->offset;
    at->link->ipc->host->locate(at->link->ipc->core, local, &at->local);
    if (!at->grant || remote < at->grant->range.start || remote >= at->grant->range.end) {
        mw_right right = mw_peer_right_for(at->slice->op);
        mw_registration *range = mw_region_tree_holding(&at->link->grants, remote, right);
        at->grant = range ? mw_container_of(range, ipc_grant, range) : NULL;
    }
    uint64_t length = MW_MIN(span->length - at->offset, at->local.end - local);
    if (at->grant)
        length = MW_MIN(length, at->grant->range.end - remote);
    at->piece = (mw_entry){mw_pointer(local), remote, length};
    return true;
}

/* From best to worst. */
typedef enum prospect { READY, BEING_MAPPED, NOT_GRANTED, UNFIT } prospect;

static prospect prospect_of_piece(const walk *at, const mw_device_ops *device)
{
    ipc_grant *grant = at->grant;
    if (at->local.device != device || !device || !device->open_handle)
        return UNFIT;
    if (!grant)
        return NOT_GRANTED;
    if (grant->state == IPC_GRANT_UNFIT || strcmp(grant->terms.vendor, device->name) != 0)
        return UNFIT;
    if (grant->state == IPC_GRANT_UNUSED)
        ipc_grant_open(at->link, grant, &at->local);
    return grant->state == IPC_GRANT_MAPPED ? READY : BEING_MAPPED;
}

static prospect survey(ipc_link *link, const mw_slice *slice, mw_stretch *first)
{
    prospect worst = READY;
    *first = (mw_stretch){0};
    for (walk at = {link, slice}; worst != UNFIT && step(&at);) {
        if (!first->device)
            *first = at.local;
        prospect of_piece = prospect_of_piece(&at, first->device);
        worst = MW_MAX(worst, of_piece);
    }
    return first->device ? worst : UNFIT;
}

static const char *queue_copies(ipc_link *link, const mw_slice *slice, const ipc_belt *belt)
{
    mw_device_copy copies[COPIES_PER_CALL];
    const char *failure = NULL;
    walk at = {link, slice};
    for (bool more = step(&at); more && !failure;) {
        size_t count = 0;
        for (; more && at.grant && count < COPIES_PER_CALL; more = step(&at)) {
            void *theirs =
                mw_pointer(at.grant->start_here + (at.piece.remote - at.grant->range.start));
            copies[count++] = slice->op == MW_WRITE
                                  ? (mw_device_copy){theirs, at.piece.local, at.piece.length}
                                  : (mw_device_copy){at.piece.local, theirs, at.piece.length};
        }
        failure = count > 0 ? belt->device->copy(belt->index, belt->stream, copies, count)
                            : "its grant has gone";
    }
    return failure;
}

/* ---- Flights -------------------------------------------------------------------------------- */

static void decline(ipc_link *link, mw_slice *slice)
{
    link->ipc->host->decline(link->route, slice, MW_ERR_DEVICE,
                             "the memory cannot be copied through IPC handles");
}

/* The event means nothing now, but the copies must end all the same. */
static void crash_land(ipc_link *link, ipc_flight *flight, const char *failure)
{
    const ipc_belt *belt = flight->belt;
    if (link->state == IPC_OPEN)
        ipc_link_warn_once(link, failure);
    for (int attempt = 0; attempt < WAIT_ATTEMPTS; attempt++) {
        if (!belt->device->stream_wait(belt->index, belt->stream))
            break;
    }
    flight->has_landed = flight->has_failed = true;
}

static void launch(ipc_link *link, ipc_queue *queue, unsigned number, const mw_stretch *first)
{
    ipc_belt *belt = belt_for(link, queue, first);
    if (!belt) {
        decline(link, queue->next);
        return;
    }
    ipc_flight *flight = &queue->flights[number];
    *flight = (ipc_flight){queue->next, belt};
    link->flight_count++;
    const char *failure = queue_copies(link, flight->slice, belt);
    if (!failure)
        failure = belt->device->event_record(belt->index, belt->events[number], belt->stream);
    if (failure)
        crash_land(link, flight, failure);
}

static void ask(ipc_link *link, mw_traffic traffic)
{
    const mw_slice *slice = link->queues[traffic].next;
    mw_writer *out = mw_line_begin(&link->line, IPC_ASK);
    mw_put32(out, traffic);
    mw_put32(out, slice->op);
    mw_put_spans(out, slice->spans, slice->count);
    mw_line_send(&link->line);
    link->queues[traffic].question = IPC_AWAITING_ANSWER;
}

static bool has_next(ipc_link *link, mw_traffic traffic)
{
    ipc_queue *queue = &link->queues[traffic];
    if (queue->next || !queue->is_wanted)
        return queue->next && queue->question != IPC_AWAITING_ANSWER;
    queue->next = link->ipc->host->take(link->route, traffic, MW_SLICE_MAX_SPANS, LARGEST_SLICE);
    queue->question = IPC_UNASKED;
    queue->is_wanted = queue->next != NULL;
    if (!queue->next)
        return false;
    queue->taken_at = mw_about_now();
    if (link->flight_count == 0)
        link->last_progress = queue->taken_at;
    return true;
}

bool ipc_flights_start(ipc_link *link, mw_traffic traffic)
{
    ipc_queue *queue = &link->queues[traffic];
    bool started = false;
    for (unsigned number = 0; number < IPC_FLIGHTS; number++) {
        while (!queue->flights[number].slice && has_next(link, traffic)) {
            mw_stretch first;
            prospect outlook = survey(link, queue->next, &first);
            if (outlook == NOT_GRANTED && queue->question == IPC_UNASKED)
                ask(link, traffic);
            if (queue->question == IPC_AWAITING_ANSWER ||
                (outlook == BEING_MAPPED && !ipc_mappings_are_stuck()))
                return started;
            if (outlook == READY)
                launch(link, queue, number, &first);
            else
                decline(link, queue->next);
            queue->next = NULL;
            queue->taken_at = MW_NEVER;
            started = true;
        }
    }
    return started;
}

static bool poll_flight(ipc_link *link, ipc_flight *flight, unsigned number)
{
    const ipc_belt *belt = flight->belt;
    if (!flight->slice || flight->has_landed)
        return flight->slice != NULL;
    const char *failure =
        belt->device->event_query(belt->index, belt->events[number], &flight->has_landed);
    if (failure)
        crash_land(link, flight, failure);
    return flight->has_landed;
}

bool ipc_flights_poll(ipc_link *link)
{
    bool landed = false;
    for (ipc_queue *queue = link->queues; queue < link->queues + MW_TRAFFIC_KINDS; queue++) {
        for (unsigned number = 0; number < IPC_FLIGHTS; number++)
            landed |= poll_flight(link, &queue->flights[number], number);
    }
    return landed;
}

static void collect(ipc_link *link, ipc_flight *flight)
{
    if (flight->is_abandoned || link->state != IPC_OPEN)
        link->ipc->host->give_back(link->route, flight->slice);
    else if (flight->has_failed)
        decline(link, flight->slice);
    else
        link->ipc->host->finish(link->route, flight->slice);
    *flight = (ipc_flight){0};
    link->flight_count--;
    link->last_progress = mw_about_now();
}

void ipc_flights_collect(ipc_link *link)
{
    for (ipc_queue *queue = link->queues; queue < link->queues + MW_TRAFFIC_KINDS; queue++) {
        for (ipc_flight *flight = queue->flights; flight < queue->flights + IPC_FLIGHTS; flight++) {
            if (!flight->has_landed)
                continue;
            collect(link, flight);
            queue->is_wanted = true;
        }
    }
}

void ipc_flights_abandon(ipc_link *link)
{
    for (ipc_queue *queue = link->queues; queue < link->queues + MW_TRAFFIC_KINDS; queue++) {
        if (queue->next)
            link->ipc->host->give_back(link->route, queue->next);
        queue->next = NULL;
        queue->taken_at = MW_NEVER;
        queue->question = IPC_UNASKED;
        for (unsigned number = 0; number < IPC_FLIGHTS; number++)
            queue->flights[number].is_abandoned = true;
    }
}
