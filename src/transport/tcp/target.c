/* Serving a peer's requests. Each connection belongs to one I/O thread and so needs no lock. */
#include "base/error.h"
#include "base/socket.h"
#include "transport/tcp/envelope.h"
#include "transport/tcp/tcp.h"

#include <stdlib.h>

#define PULSE_INTERVAL (50 * MW_MILLISECOND)

typedef enum served_state {
    AWAITING_REQUEST,
    RECEIVING_WRITE,
    SENDING_READ,
    RECEIVING_ENVELOPE,
    SENDING_ENVELOPE
} served_state;

typedef struct served_lane {
    mw_watch watch;
    const mw_transport_host *host;
    mw_stager stager;
    tcp_thread *thread;
    mw_visit *visit;
    served_state state;
    int64_t silent_since; /* while a frame is arriving and we have said nothing; else 0 */

    /* The request at hand. */
    mw_list mid_frame;
    uint32_t span_count;
    uint32_t refused;
    tcp_payload incoming;
    tcp_envelope envelope; /* first the request, then its reply */

    tcp_output output;
    tcp_input input;
    uint8_t replies[2 * TCP_MAX_REPLY_BYTES];
    int8_t verdicts[TCP_MAX_SPANS];
    mw_entry spans[TCP_MAX_SPANS];
} served_lane;

typedef struct served_peer {
    unsigned first_thread;
    served_lane *lanes[MW_MAX_STREAMS];
} served_peer;

/* Counted before the spans are judged, so that a fence that sees no frame has missed none. */
static void enter_frame(served_lane *lane, served_state state)
{
    lane->state = state;
    mw_list_append(&lane->thread->mid_frame, &lane->mid_frame);
    atomic_fetch_add(&lane->thread->mid_frame_count, 1);
}

static void leave_frame(served_lane *lane)
{
    bool entered = lane->state == RECEIVING_WRITE || lane->state == SENDING_READ;
    lane->state = AWAITING_REQUEST;
    if (!entered)
        return;
    mw_list_remove(&lane->mid_frame);
    atomic_fetch_sub(&lane->thread->mid_frame_count, 1);
}

/* The initiator sees the reset and drops the session, which frees the lane. */
static void hang_up(void *argument)
{
    served_lane *lane = argument;
    int fd = lane->watch.fd;
    if (fd < 0)
        return;
    mw_loop_unwatch(lane->thread->loop, &lane->watch);
    mw_socket_abort(fd);
    leave_frame(lane);
}

static void queue_header(served_lane *lane, tcp_frame_type type, uint32_t verdict_count)
{
    uint8_t *at = lane->replies + lane->output.head_bytes;
    tcp_header_encode((tcp_header){.type = type, .count = verdict_count}, at);
    memcpy(at + TCP_HEADER_BYTES, lane->verdicts, verdict_count);
    lane->output.head_bytes += TCP_HEADER_BYTES + verdict_count;
    lane->silent_since = 0;
}

static void count_request(const served_lane *lane, mw_op op)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < lane->span_count; i++)
        bytes += lane->verdicts[i] == MW_OK ? lane->spans[i].length : 0;
    lane->host->count(lane->visit, op, bytes, lane->span_count, lane->refused);
}

static void queue_reply(served_lane *lane, mw_op op)
{
    count_request(lane, op);
    queue_header(lane, TCP_FRAME_REPLY, lane->refused > 0 ? lane->span_count : 0);
}

static void pass_over_refused(served_lane *lane, mw_op op)
{
    for (uint32_t i = 0; lane->refused > 0 && i < lane->span_count; i++) {
        if (lane->verdicts[i] != MW_OK && op == MW_WRITE)
            lane->spans[i].local = NULL; /* its data comes all the same */
        else if (lane->verdicts[i] != MW_OK)
            lane->spans[i].length = 0;
    }
}

static void admit_request(served_lane *lane, mw_op op)
{
    enter_frame(lane, op == MW_WRITE ? RECEIVING_WRITE : SENDING_READ);
    lane->refused =
        lane->host->admit(lane->visit, op, lane->spans, lane->span_count, lane->verdicts);
    pass_over_refused(lane, op);
}

/* Hanging up instead would have the initiator take us for dead, and end its other transfers. */
static void blame_device(served_lane *lane, mw_op op)
{
    lane->refused = lane->span_count;
    memset(lane->verdicts, MW_ERR_DEVICE, lane->span_count);
    pass_over_refused(lane, op);
}

static void begin_request(served_lane *lane, mw_op op)
{
    admit_request(lane, op);
    tcp_payload payload = tcp_payload_of(lane->spans, lane->span_count);
    if (op == MW_WRITE) {
        lane->incoming = payload;
    } else {
        queue_reply(lane, op);
        lane->output.payload = payload;
    }
}

static tcp_result read_request(served_lane *lane)
{
    const uint8_t *bytes = NULL;
    tcp_result result = tcp_peek(lane->watch.fd, &lane->input, TCP_HEADER_BYTES, &bytes);
    if (result != TCP_DONE)
        return result;
    tcp_header header;
    if (!tcp_header_decode(bytes, &header))
        return TCP_BROKEN;
    if (header.type == TCP_FRAME_ENVELOPE) {
        result =
            tcp_envelope_expect(&lane->envelope, lane->watch.fd, &lane->input, &lane->incoming);
        lane->state = result == TCP_DONE ? RECEIVING_ENVELOPE : AWAITING_REQUEST;
        return result;
    }
    if (header.type != TCP_FRAME_READ && header.type != TCP_FRAME_WRITE)
        return TCP_BROKEN;
    size_t size = TCP_HEADER_BYTES + (size_t)header.count * TCP_SPAN_BYTES;
    result = tcp_peek(lane->watch.fd, &lane->input, size, &bytes);
    if (result != TCP_DONE)
        return result;
    tcp_spans_decode(bytes + TCP_HEADER_BYTES, header.count, lane->spans);
    tcp_consume(&lane->input, size);
    lane->span_count = header.count;
    begin_request(lane, header.type == TCP_FRAME_WRITE ? MW_WRITE : MW_READ);
    return TCP_DONE;
}

static tcp_result receive_write(served_lane *lane)
{
    tcp_result result = tcp_receive(lane->stager, lane->watch.fd, &lane->input, &lane->incoming);
    if (result == TCP_BROKEN && errno == ENODEV) {
        blame_device(lane, MW_WRITE);
        return TCP_DONE; /* and then the rest is discarded */
    }
    if (result == TCP_DONE) {
        leave_frame(lane);
        queue_reply(lane, MW_WRITE);
    }
    return result;
}

/* False if there is no memory for it. */
static bool fill_reply(served_lane *lane, mw_op op)
{
    uint32_t verdicts = lane->refused > 0 ? lane->span_count : 0;
    uint32_t read = op == MW_READ ? lane->span_count : 0;
    uint8_t *reply = tcp_envelope_fill(&lane->envelope, TCP_HEADER_BYTES + verdicts +
                                                            tcp_spans_bytes(lane->spans, read));
    if (!reply)
        return false;
    tcp_header_encode((tcp_header){TCP_FRAME_REPLY, verdicts}, reply);
    memcpy(reply + TCP_HEADER_BYTES, lane->verdicts, verdicts);
    if (mw_gather(lane->stager, reply + TCP_HEADER_BYTES + verdicts, lane->spans, read))
        return true;
    blame_device(lane, op);
    return fill_reply(lane, op);
}

/* Serves a whole request, and puts the reply in its place. False: it is malformed or too large. */
static bool serve_from_envelope(served_lane *lane, const uint8_t *frame)
{
    tcp_header header;
    if (!tcp_header_decode(frame, &header) || header.type > TCP_FRAME_WRITE)
        return false;
    mw_op op = header.type == TCP_FRAME_WRITE ? MW_WRITE : MW_READ;
    size_t head_bytes = TCP_HEADER_BYTES + (size_t)header.count * TCP_SPAN_BYTES;
    if (head_bytes > lane->envelope.frame_bytes)
        return false;
    lane->span_count = header.count;
    tcp_spans_decode(frame + TCP_HEADER_BYTES, header.count, lane->spans);
    uint32_t written = op == MW_WRITE ? header.count : 0;
    if (head_bytes + tcp_spans_bytes(lane->spans, written) != lane->envelope.frame_bytes)
        return false;

    admit_request(lane, op);
    if (!mw_scatter(lane->stager, frame + head_bytes, lane->spans, written))
        blame_device(lane, op);
    bool served = fill_reply(lane, op);
    if (served)
        count_request(lane, op);
    leave_frame(lane);
    return served;
}

static tcp_result receive_envelope(served_lane *lane)
{
    tcp_result result = tcp_receive(lane->stager, lane->watch.fd, &lane->input, &lane->incoming);
    if (result != TCP_DONE)
        return result;
    const uint8_t *frame = tcp_envelope_open(&lane->envelope);
    if (frame ? !serve_from_envelope(lane, frame) : !tcp_envelope_fill(&lane->envelope, 0))
        return TCP_BROKEN;
    lane->output.payload = tcp_envelope_seal(&lane->envelope);
    lane->state = SENDING_ENVELOPE;
    lane->silent_since = 0;
    return TCP_DONE;
}

static bool is_answering(const served_lane *lane)
{
    return lane->state == SENDING_READ || lane->state == SENDING_ENVELOPE;
}

static tcp_result receive(served_lane *lane)
{
    if (lane->state == RECEIVING_ENVELOPE)
        return receive_envelope(lane);
    return lane->state == RECEIVING_WRITE ? receive_write(lane) : read_request(lane);
}

static bool has_room_for_reply(const served_lane *lane)
{
    return lane->output.head_bytes + TCP_MAX_REPLY_BYTES <= sizeof lane->replies;
}

/* Socket buffers can hold seconds of a slow link. This tells the initiator that they drain. */
static void pulse_if_due(served_lane *lane)
{
    if (lane->state == AWAITING_REQUEST && tcp_buffered(&lane->input) == 0)
        return;
    if (!lane->input.heard || lane->output.head_bytes > 0 || is_answering(lane))
        return;
    int64_t now = mw_now();
    if (lane->silent_since == 0)
        lane->silent_since = now;
    else if (now - lane->silent_since >= PULSE_INTERVAL)
        queue_header(lane, TCP_FRAME_PULSE, 0);
}

/* A read's reply can be taken back until it has begun to leave. After that a device's failure
 * breaks the connection, and the initiator asks again. */
static tcp_result send_output(served_lane *lane)
{
    tcp_output *output = &lane->output;
    tcp_result result = tcp_send(lane->stager, lane->watch.fd, output);
    size_t reply_bytes = TCP_HEADER_BYTES + (lane->refused > 0 ? lane->span_count : 0);
    if (result != TCP_BROKEN || errno != ENODEV || lane->state != SENDING_READ ||
        output->head_bytes - output->head_sent < reply_bytes)
        return result;
    blame_device(lane, MW_READ);
    output->head_bytes -= reply_bytes;
    output->payload = tcp_payload_of(lane->spans, 0);
    queue_header(lane, TCP_FRAME_REPLY, lane->span_count);
    return tcp_send(lane->stager, lane->watch.fd, output);
}

/* One turn: take in writes until the input runs dry or a read needs its answer, then send. The
 * replies to many small writes thus share a packet. Returns the events to wait for, or 0. */
static uint32_t serve(served_lane *lane)
{
    lane->input.reads_left = TCP_READS_PER_TURN;
    lane->input.heard = false;
    tcp_result input = TCP_DONE;
    while (input == TCP_DONE && !is_answering(lane) && has_room_for_reply(lane))
        input = receive(lane);
    if (input == TCP_BROKEN)
        return 0;
    pulse_if_due(lane);

    if (lane->output.head_bytes > 0 || is_answering(lane)) {
        tcp_result output = send_output(lane);
        if (output != TCP_DONE)
            return output == TCP_WAIT ? EPOLLOUT : 0;
    }
    if (is_answering(lane))
        leave_frame(lane);
    /* Requests that we have read ahead raise no event, but being able to answer them does. */
    return input == TCP_DONE && tcp_buffered(&lane->input) > 0 ? EPOLLOUT : EPOLLIN;
}

static void on_ready(mw_watch *watch, uint32_t events)
{
    served_lane *lane = mw_container_of(watch, served_lane, watch);
    /* After a reset, what is still in the socket belongs to a request that was given up. */
    uint32_t awaited = events & (EPOLLERR | EPOLLHUP) ? 0 : serve(lane);
    if (awaited == 0)
        hang_up(lane);
    else
        mw_loop_rewatch(lane->thread->loop, watch, awaited);
}

static mw_status add_lane(tcp_transport *tcp, mw_visit *visit, served_peer *peer, uint32_t stream,
                          int fd)
{
    if (peer->lanes[stream])
        return mw_fail(MW_ERR_PROTOCOL, "it dialled stream %u twice", stream);
    served_lane *lane = calloc(1, sizeof *lane);
    if (!lane)
        return mw_fail_no_memory("a connection");
    lane->watch.ready = on_ready;
    lane->host = tcp->host;
    lane->stager = (mw_stager){tcp->host, tcp->core};
    lane->thread = &tcp->threads[(peer->first_thread + stream) % tcp->thread_count];
    lane->visit = visit;
    lane->output.head = lane->replies;
    mw_status status = mw_loop_watch(lane->thread->loop, &lane->watch, fd, EPOLLIN);
    if (status == MW_OK)
        peer->lanes[stream] = lane;
    else
        free(lane);
    return status;
}

mw_status tcp_accept(void *transport, mw_visit *visit, void **served, uint32_t stream, int fd)
{
    served_peer *peer = *served;
    if (!peer && (peer = calloc(1, sizeof *peer)))
        peer->first_thread = tcp_first_thread(transport);
    *served = peer;
    mw_status status =
        peer ? add_lane(transport, visit, peer, stream, fd) : mw_fail_no_memory("a connection");
    if (status != MW_OK)
        mw_socket_abort(fd);
    return status;
}

void tcp_retire(void *served)
{
    served_peer *peer = served;
    for (int stream = 0; stream < MW_MAX_STREAMS; stream++) {
        served_lane *lane = peer->lanes[stream];
        if (!lane)
            continue;
        mw_loop_call(lane->thread->loop, hang_up, lane);
        tcp_envelope_free(&lane->envelope);
        free(lane);
    }
    free(peer);
}

/* A write loses just the spans that are no longer admitted. A read has already promised its data,
 * so its connection goes; the initiator asks again and is refused in good order. */
static void judge_again(served_lane *lane)
{
    bool writing = lane->state == RECEIVING_WRITE;
    const tcp_payload *rest = writing ? &lane->incoming : &lane->output.payload;
    uint32_t first = (uint32_t)(rest->span - lane->spans);
    int8_t verdicts[TCP_MAX_SPANS];
    if (lane->host->admit(lane->visit, writing ? MW_WRITE : MW_READ, rest->span,
                          lane->span_count - first, verdicts + first) == 0)
        return;
    if (!writing) {
        hang_up(lane);
        return;
    }
    for (uint32_t i = first; i < lane->span_count; i++) {
        if (verdicts[i] == MW_OK || lane->verdicts[i] != MW_OK)
            continue;
        lane->verdicts[i] = verdicts[i];
        lane->spans[i].local = NULL;
        lane->refused++;
    }
}

static void judge_frames_again(void *argument)
{
    tcp_thread *thread = argument;
    mw_list_for_each (node, &thread->mid_frame)
        judge_again(mw_container_of(node, served_lane, mid_frame));
}

/* Never busy: our own threads do the copying, so no peer can hold us up. */
mw_status tcp_fence(void *transport, int64_t deadline)
{
    (void)deadline;
    tcp_transport *tcp = transport;
    for (unsigned i = 0; i < tcp->thread_count; i++) {
        tcp_thread *thread = &tcp->threads[i];
        if (atomic_load(&thread->mid_frame_count) > 0)
            mw_loop_call(thread->loop, judge_frames_again, thread);
    }
    return MW_OK;
}
