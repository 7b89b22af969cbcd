/* Our requests to one peer. They travel on lanes: one connection for small transfers, so that
 * they never queue behind bulk, and a few for bulk. Each lane is dialled when first needed and
 * has an I/O thread, but any thread that holds its lock may work it. */
#include "base/error.h"
#include "base/socket.h"
#include "transport/tcp/stream.h"
#include "transport/tcp/tcp.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

/* Unanswered requests on one lane: a millisecond's worth at 64 Gb/s. */
#define WINDOW_BYTES (8 * MW_MIB)
#define WINDOW_SLICES 128

/* Less than this is not worth waking another thread for. */
#define SMALLEST_STRIPE (64 * MW_KIB)

typedef enum lane_state { LANE_CLOSED, LANE_DIALING, LANE_OPEN, LANE_BROKEN } lane_state;

typedef struct tcp_link tcp_link;

typedef struct tcp_lane {
    tcp_link *link;
    mw_loop *loop;
    uint32_t stream;
    mw_traffic traffic;
    mw_task task;

    atomic_bool wanted;   /* there may be slices to take */
    atomic_bool attended; /* a waiter works the lane, so its I/O thread is left alone */
    atomic_bool busy;
    _Atomic int64_t last_progress;

    pthread_mutex_t lock;
    lane_state state;
    mw_watch watch;
    mw_slice *oldest, *newest; /* unanswered; the target replies in order */
    unsigned slice_count;
    uint64_t slice_bytes;
    bool sending;   /* `newest` has not all gone out */
    bool receiving; /* the data for `oldest` is arriving */
    tcp_output output;
    tcp_payload incoming;
    tcp_input *input;
} tcp_lane;

struct tcp_link {
    tcp_transport *tcp;
    mw_route *route;
    unsigned lane_count;
    tcp_lane lanes[]; /* the small one, then the bulk ones */
};

static void note_progress(tcp_lane *lane, bool busy)
{
    atomic_store_explicit(&lane->last_progress, mw_now(), memory_order_relaxed);
    atomic_store_explicit(&lane->busy, busy, memory_order_release);
}

static void close_socket(tcp_lane *lane)
{
    int fd = lane->watch.fd;
    if (fd < 0)
        return;
    mw_loop_unwatch(lane->loop, &lane->watch);
    mw_socket_abort(fd);
}

static void break_lane(tcp_lane *lane, mw_status status, const char *cause)
{
    close_socket(lane);
    lane->state = LANE_BROKEN;
    lane->link->tcp->host->fail(lane->link->route, status, cause);
}

static bool succeeded(tcp_lane *lane, tcp_result result)
{
    if (result == TCP_BROKEN && errno == EFAULT)
        break_lane(lane, MW_ERR_SYSTEM, "registered memory is no longer mapped");
    else if (result == TCP_BROKEN)
        break_lane(lane, MW_ERR_UNREACHABLE,
                   errno == 0 ? "the connection was closed" : mw_errno_text(errno));
    return result == TCP_DONE;
}

/* ---- Replies -------------------------------------------------------------------------------- */

static bool malformed(tcp_lane *lane)
{
    break_lane(lane, MW_ERR_PROTOCOL, "it sent a malformed reply");
    return false;
}

static bool read_verdicts(tcp_lane *lane, mw_slice *slice)
{
    const uint8_t *bytes = NULL;
    if (!succeeded(lane,
                   tcp_peek(lane->watch.fd, lane->input, TCP_HEADER_BYTES + slice->count, &bytes)))
        return false;
    if (!tcp_verdicts_decode(bytes + TCP_HEADER_BYTES, slice->count, slice->verdicts))
        return malformed(lane);
    slice->refused = true;
    for (uint32_t i = 0; i < slice->count; i++) {
        if (slice->verdicts[i] != MW_OK)
            slice->spans[i].length = 0;
    }
    return true;
}

/* False if there is nothing more to do for now. */
static bool read_header(tcp_lane *lane)
{
    const uint8_t *bytes = NULL;
    if (!succeeded(lane, tcp_peek(lane->watch.fd, lane->input, TCP_HEADER_BYTES, &bytes)))
        return false;
    tcp_header header;
    if (!tcp_header_decode(bytes, &header))
        return malformed(lane);
    if (header.type != TCP_FRAME_PULSE) {
        mw_slice *slice = lane->oldest;
        if (header.type != TCP_FRAME_REPLY || !slice || (lane->sending && slice == lane->newest) ||
            (header.count != 0 && header.count != slice->count))
            return malformed(lane);
        if (header.count != 0 && !read_verdicts(lane, slice))
            return false;
        lane->incoming = tcp_payload_of(slice->spans, slice->op == MW_READ ? slice->count : 0);
        lane->receiving = true;
    }
    tcp_consume(lane->input, TCP_HEADER_BYTES + header.count);
    return true;
}

static mw_slice *pop_oldest(tcp_lane *lane)
{
    mw_slice *slice = lane->oldest;
    lane->oldest = slice->next;
    lane->slice_count--;
    lane->slice_bytes -= slice->bytes;
    return slice;
}

static bool read_data(tcp_lane *lane)
{
    if (!succeeded(lane, tcp_receive(lane->watch.fd, lane->input, &lane->incoming)))
        return false;
    lane->receiving = false;
    if (lane->slice_count == WINDOW_SLICES || lane->traffic == MW_TRAFFIC_BULK ||
        lane->oldest->refused)
        atomic_store(&lane->wanted, true);
    lane->link->tcp->host->finish(lane->link->route, pop_oldest(lane));
    return lane->oldest || tcp_buffered(lane->input) > 0;
}

static bool receive_replies(tcp_lane *lane)
{
    lane->input->reads_left = TCP_READS_PER_TURN;
    lane->input->heard = false;
    while (lane->receiving ? read_data(lane) : read_header(lane))
        continue;
    if (lane->input->heard)
        note_progress(lane, lane->oldest != NULL);
    return lane->input->heard;
}

/* ---- Requests ------------------------------------------------------------------------------- */

/* A lane takes no more than its share of the backlog. Else the first to wake would take all of a
 * read, whose requests cost nothing to send, and leave the others idle. */
static uint64_t room_in_window(const tcp_lane *lane)
{
    const tcp_transport *tcp = lane->link->tcp;
    if (lane->slice_count == WINDOW_SLICES)
        return 0;
    if (lane->traffic == MW_TRAFFIC_SMALL)
        return tcp->frame_bytes;
    uint64_t share =
        tcp->host->backlog(lane->link->route, lane->traffic) / tcp->bulk_connections + 1;
    uint64_t window = MW_MIN(MW_MAX(share, SMALLEST_STRIPE), WINDOW_BYTES);
    if (lane->slice_bytes >= window)
        return 0;
    return MW_MIN(MW_MAX(window - lane->slice_bytes, SMALLEST_STRIPE), tcp->frame_bytes);
}

static bool start_request(tcp_lane *lane)
{
    /* Cleared first, so that work that is queued from here on sets it again. */
    if (!atomic_load(&lane->wanted) || !atomic_exchange(&lane->wanted, false))
        return false;
    uint64_t room = room_in_window(lane);
    mw_slice *slice = room == 0 ? NULL
                                : lane->link->tcp->host->take(lane->link->route, lane->traffic,
                                                              TCP_MAX_SPANS, room);
    if (!slice)
        return false;
    atomic_store(&lane->wanted, true);

    if (lane->oldest) {
        lane->newest->next = slice;
    } else {
        lane->oldest = slice;
        note_progress(lane, true);
    }
    lane->newest = slice;
    lane->slice_count++;
    lane->slice_bytes += slice->bytes;
    lane->output.head_bytes = tcp_request_encode(slice, lane->output.head);
    lane->output.payload = tcp_payload_of(slice->spans, slice->op == MW_WRITE ? slice->count : 0);
    lane->sending = true;
    return true;
}

/* Sends about a frame's worth, which is one turn. */
static bool send_requests(tcp_lane *lane)
{
    uint64_t sent = 0;
    while (sent < lane->link->tcp->frame_bytes && (lane->sending || start_request(lane))) {
        if (!succeeded(lane, tcp_send(lane->watch.fd, &lane->output)))
            break;
        lane->sending = false;
        sent += lane->newest->op == MW_WRITE ? lane->newest->bytes : TCP_HEADER_BYTES;
    }
    return sent > 0;
}

/* ---- Working a lane ------------------------------------------------------------------------- */

static void dial_if_needed(tcp_lane *lane)
{
    const mw_transport_host *host = lane->link->tcp->host;
    if (host->backlog(lane->link->route, lane->traffic) > 0 &&
        host->dial(lane->link->route, lane->stream)) {
        lane->state = LANE_DIALING;
        note_progress(lane, true);
    }
}

/* Under the lock. Returns whether anything moved. */
static bool take_turn(tcp_lane *lane, bool readable)
{
    if (lane->state == LANE_CLOSED)
        dial_if_needed(lane);
    bool moved = lane->state == LANE_OPEN && readable && receive_replies(lane);
    if (lane->state == LANE_OPEN)
        moved |= send_requests(lane);
    return moved;
}

/* Under the lock. Has the I/O thread go on where a turn left off, unless a waiter will. An idle
 * lane keeps its events as they are, which saves system calls when waiters come and go. */
static void hand_over(tcp_lane *lane)
{
    if (lane->state != LANE_OPEN)
        return;
    uint32_t events = EPOLLRDHUP;
    if (!atomic_load(&lane->attended)) {
        events |= (lane->oldest ? EPOLLIN : lane->watch.events & EPOLLIN) |
                  (lane->sending ? EPOLLOUT : 0);
        if (!lane->sending && atomic_load(&lane->wanted))
            mw_loop_post(lane->loop, &lane->task);
    }
    mw_loop_rewatch(lane->loop, &lane->watch, events);
}

static void work_and_unlock(tcp_lane *lane, bool readable)
{
    take_turn(lane, readable);
    hand_over(lane);
    pthread_mutex_unlock(&lane->lock);
}

static void on_ready(mw_watch *watch, uint32_t events)
{
    tcp_lane *lane = mw_container_of(watch, tcp_lane, watch);
    pthread_mutex_lock(&lane->lock);
    work_and_unlock(lane, events != EPOLLOUT);
}

static void on_wanted(mw_task *task)
{
    tcp_lane *lane = mw_container_of(task, tcp_lane, task);
    pthread_mutex_lock(&lane->lock);
    work_and_unlock(lane, false);
}

/* Small requests go out from the calling thread if it can have the lane at once. */
static void nudge(tcp_lane *lane)
{
    atomic_store(&lane->wanted, true);
    if (lane->traffic == MW_TRAFFIC_SMALL && pthread_mutex_trylock(&lane->lock) == 0)
        work_and_unlock(lane, false);
    else if (!atomic_load(&lane->attended)) /* else the waiter sees `wanted`, if only on leaving */
        mw_loop_post(lane->loop, &lane->task);
}

/* The waiter does the I/O thread's work, which saves waking that thread and being woken by it. */
static void attend(tcp_lane *lane, const mw_waiter *waiter)
{
    int64_t spin = lane->link->tcp->spin;
    atomic_store(&lane->wanted, true);
    pthread_mutex_lock(&lane->lock);
    take_turn(lane, false);
    hand_over(lane);
    int64_t last_moved = mw_now();
    while (lane->state == LANE_OPEN && !waiter->satisfied(waiter)) {
        bool moved = take_turn(lane, lane->oldest != NULL);
        int64_t now = mw_now();
        last_moved = moved ? now : last_moved;
        if (now >= waiter->deadline_ns || now - last_moved > spin || waiter->satisfied(waiter))
            break;
        pthread_mutex_unlock(&lane->lock);
        if (!moved)
            sched_yield();
        pthread_mutex_lock(&lane->lock);
    }
    atomic_store(&lane->attended, false);
    if (atomic_load(&lane->wanted))
        take_turn(lane, false);
    hand_over(lane);
    pthread_mutex_unlock(&lane->lock);
}

void tcp_drive(void *handle, mw_traffic traffic, const mw_waiter *waiter)
{
    tcp_link *link = handle;
    tcp_lane *lanes = link->lanes;
    uint64_t count = 1;
    if (traffic == MW_TRAFFIC_BULK) {
        uint64_t stripes = link->tcp->host->backlog(link->route, traffic) / SMALLEST_STRIPE + 1;
        count = MW_MIN(stripes, link->lane_count - 1);
        lanes++;
    }
    tcp_lane *claimed = NULL;
    for (tcp_lane *lane = lanes; lane < lanes + count; lane++) {
        if (waiter && !claimed && !atomic_exchange(&lane->attended, true))
            claimed = lane;
        else
            nudge(lane);
    }
    if (claimed)
        attend(claimed, waiter);
}

/* ---- A link's life -------------------------------------------------------------------------- */

mw_status tcp_link_create(void *transport, mw_route *route, void **created)
{
    tcp_transport *tcp = transport;
    unsigned lane_count = 1 + tcp->bulk_connections;
    tcp_link *link = calloc(1, sizeof *link + lane_count * sizeof(tcp_lane));
    if (!link)
        return mw_fail_no_memory("a link");
    *link = (tcp_link){.tcp = tcp, .route = route, .lane_count = lane_count};
    unsigned first_thread = tcp_first_thread(tcp);
    for (unsigned i = 0; i < lane_count; i++) {
        tcp_lane *lane = &link->lanes[i];
        lane->link = link;
        lane->loop = tcp->threads[(first_thread + i) % tcp->thread_count].loop;
        lane->stream = i;
        lane->traffic = i == 0 ? MW_TRAFFIC_SMALL : MW_TRAFFIC_BULK;
        lane->watch = (mw_watch){.ready = on_ready, .fd = -1};
        mw_task_init(&lane->task, on_wanted);
        pthread_mutex_init(&lane->lock, NULL);
    }
    *created = link;
    return MW_OK;
}

void tcp_link_destroy(void *handle)
{
    tcp_link *link = handle;
    for (unsigned i = 0; i < link->lane_count; i++) {
        tcp_lane *lane = &link->lanes[i];
        mw_loop_call(lane->loop, NULL, NULL); /* lets its last event and task pass */
        pthread_mutex_destroy(&lane->lock);
        free(lane->input);
        free(lane->output.head);
    }
    free(link);
}

static mw_status open_lane(tcp_lane *lane, int fd)
{
    if (!lane->input)
        lane->input = malloc(sizeof *lane->input);
    if (!lane->output.head)
        lane->output.head = malloc(TCP_MAX_REQUEST_BYTES);
    if (!lane->input || !lane->output.head)
        return mw_fail_no_memory("a connection");
    lane->input->start = lane->input->end = 0;
    lane->output.head_sent = 0;
    return mw_loop_watch(lane->loop, &lane->watch, fd, EPOLLRDHUP);
}

void tcp_adopt(void *handle, uint32_t stream, int fd)
{
    tcp_lane *lane = &((tcp_link *)handle)->lanes[stream];
    pthread_mutex_lock(&lane->lock);
    mw_status status = open_lane(lane, fd);
    if (status == MW_OK) {
        lane->state = LANE_OPEN;
        note_progress(lane, false);
        atomic_store(&lane->wanted, true);
        hand_over(lane);
    } else {
        mw_socket_abort(fd);
        break_lane(lane, status, mw_last_error());
    }
    pthread_mutex_unlock(&lane->lock);
}

void tcp_reset(void *handle)
{
    tcp_link *link = handle;
    for (unsigned i = 0; i < link->lane_count; i++) {
        tcp_lane *lane = &link->lanes[i];
        pthread_mutex_lock(&lane->lock);
        close_socket(lane);
        /* The kernel copies as it sends and receives, so without the socket nothing holds them. */
        while (lane->oldest)
            link->tcp->host->give_back(link->route, pop_oldest(lane));
        lane->state = LANE_CLOSED;
        lane->sending = lane->receiving = false;
        atomic_store(&lane->busy, false);
        pthread_mutex_unlock(&lane->lock);
    }
}

int64_t tcp_last_progress(void *handle)
{
    const tcp_link *link = handle;
    int64_t stalest_busy = MW_NEVER;
    int64_t latest = 0;
    for (unsigned i = 0; i < link->lane_count; i++) {
        bool busy = atomic_load(&link->lanes[i].busy);
        int64_t progress = atomic_load(&link->lanes[i].last_progress);
        latest = MW_MAX(latest, progress);
        if (busy)
            stalest_busy = MW_MIN(stalest_busy, progress);
    }
    return stalest_busy != MW_NEVER ? stalest_busy : latest;
}
