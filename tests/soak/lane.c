#include "soak/lane.h"

#include "soak/dice.h"
#include "soak/plan.h"

#include <inttypes.h>
#include <pthread.h>

/* What the buffer holds wherever no request is under way. */
enum { POISON = 0x5c };

/* The share of one processor above which a node slows down. */
#define PROCESSOR_SHARE (0.5 / NODES)

enum { POLL_MS = 50, SHORT_REST_MS = 10, LONG_REST_MS = 1000 };

struct lane {
    const node *home;
    unsigned target;
    memory_kind kind;
    dice chance;
    pthread_t thread;
    int64_t started_at_ms;
    char label[64];
    char peer_name[MW_NAME_SIZE];
    mw_peer peer; /* 0 while closed */
    mw_status last_result;
    uint8_t *buffer;
    plan plan;
    mw_entry entries[MOST_PIECES];
    mw_status statuses[MOST_PIECES];
    struct {
        note_header header;
        uint8_t body[1 << NOTE_BITS];
    } note;
};

static void close_peer(lane *self)
{
    if (self->peer)
        require_ok(mw_peer_close(self->home->engine, self->peer));
    self->peer = 0;
}

static bool is_loss(mw_status status)
{
    return status == MW_ERR_UNREACHABLE || status == MW_ERR_STALLED || status == MW_ERR_RESTARTED ||
           status == MW_ERR_DISCONNECTED;
}

static bool open_peer(lane *self)
{
    if (self->peer && self->last_result != MW_ERR_DISCONNECTED)
        return true;
    mw_peer opened = 0;
    mw_status status = mw_peer_open(self->home->engine, self->peer_name, &opened);
    if (is_loss(status) || status == MW_ERR_TIMEOUT) /* it is connected, but silent */
        return false;
    require_status_ok(status, "mw_peer_open()");
    close_peer(self);
    self->peer = opened;
    return true;
}

static void check_buffer_is_untouched(const lane *self)
{
    size_t run = length_of_run(self->buffer, POISON, BUFFER_BYTES);
    if (run < BUFFER_BYTES)
        give_up("%s: local byte %zu was written outside request %" PRIx64 ", or after its end",
                self->label, run, self->plan.serial);
}

static mw_request make_request(lane *self, uint64_t remote_base, uint64_t incarnation)
{
    const plan *wanted = &self->plan;
    for (size_t i = 0; i < wanted->piece_count; i++) {
        const piece *part = &wanted->pieces[i];
        self->entries[i] =
            (mw_entry){self->buffer + part->local, remote_base + part->remote, part->length};
        if (wanted->op == MW_WRITE)
            pattern_fill(self->entries[i].local, wanted->serial, part->remote, part->length);
    }
    mw_request request = MW_REQUEST(.peer = self->peer, .op = wanted->op, .entries = self->entries,
                                    .entry_count = wanted->piece_count, .incarnation = incarnation);
    if (wanted->notifies) {
        self->note.header = (note_header){wanted->serial, self->home->number, self->kind};
        pattern_fill(self->note.body, wanted->serial, 0, wanted->note_bytes);
        request.notification = &self->note;
        request.notification_bytes = sizeof self->note.header + wanted->note_bytes;
    }
    return request;
}

static mw_status await_end(const lane *self, mw_transfer transfer)
{
    for (patience waiter = {0}; !has_run_out(&waiter, HANG_MS);) {
        mw_status status = mw_transfer_wait(self->home->engine, transfer, POLL_MS);
        if (status != MW_PENDING)
            return status;
    }
    give_up("%s: request %" PRIx64 " does not end", self->label, self->plan.serial);
}

static void count_failure(const lane *self, mw_status status, bool cancelled, bool limited)
{
    if (is_loss(status))
        count(LOST);
    else if (status == MW_ERR_REMOTE_RANGE)
        count(REFUSED);
    else if (status == MW_ERR_CANCELLED && cancelled)
        count(CANCELLED);
    else if (status == MW_ERR_TIMEOUT && limited)
        count(TIMED_OUT);
    else
        give_up("%s: nothing explains %s: %s", self->label, mw_status_name(status),
                mw_last_error());
}

static void count_success(const lane *self)
{
    const plan *done = &self->plan;
    if (done->piece_count == 0)
        return;
    mw_peer_info info = MW_PEER_INFO;
    require_ok(mw_peer_query(self->home->engine, self->peer, &info));
    bool is_read = done->op == MW_READ;
    if (strcmp(info.transport, "tcp") == 0)
        count(is_read ? TCP_READS : TCP_WRITES);
    else if (strcmp(info.transport, "shm") == 0 && self->kind == CALLERS)
        count(is_read ? SHM_READS : SHM_WRITES);
    else if (strcmp(info.transport, "shm") == 0)
        count(is_read ? MAPPED_READS : MAPPED_WRITES);
    if (done->bytes >= MIB)
        count(MEBIBYTE_TRANSFERS);
    shared->bytes_moved += done->bytes;
}

/* Checks each entry that was read, even if others failed, and poisons them all. */
static void take_buffer_back(lane *self, mw_status result, uint64_t incarnation)
{
    const plan *done = &self->plan;
    for (size_t i = 0; i < done->piece_count; i++) {
        const piece *part = &done->pieces[i];
        mw_status status = self->statuses[i];
        if (status == MW_PENDING || (result == MW_OK && status != MW_OK))
            give_up("%s: request %" PRIx64 " gave %s, but its entry %zu has %s", self->label,
                    done->serial, mw_status_name(result), i, mw_status_name(status));
        size_t right = part->length;
        if (done->op == MW_READ && status == MW_OK)
            right = length_of_match(self->buffer + part->local,
                                    source_seed(incarnation, self->kind), part->remote, right, -1);
        if (right < part->length)
            give_up("%s: read %" PRIx64 " has a wrong byte at %zu of %zu in entry %zu", self->label,
                    done->serial, right, part->length, i);
        memset(self->buffer + part->local, POISON, part->length);
    }
}

static mw_status carry_out(lane *self, mw_request request)
{
    mw_engine engine = self->home->engine;
    bool stormy = shared->phase == STORM;
    bool cancelled = one_in(&self->chance, 10) && stormy;
    bool limited = one_in(&self->chance, 20) && stormy;
    int64_t delay_ms = (int64_t)any_magnitude(&self->chance, 7);
    request.time_limit_ms = limited ? delay_ms : 0;

    mw_transfer transfer = 0;
    require_ok(mw_submit(engine, &request, &transfer));
    if (cancelled && mw_transfer_wait(engine, transfer, delay_ms - 1) == MW_PENDING)
        require_ok(mw_transfer_cancel(engine, transfer));
    mw_status status = cancelled ? mw_transfer_test(engine, transfer) : await_end(self, transfer);
    if (status != MW_OK)
        count_failure(self, status, cancelled, limited);
    require_ok(mw_transfer_entries(engine, transfer, 0, request.entry_count, self->statuses));
    take_buffer_back(self, status, request.incarnation);
    require_ok(mw_transfer_release(engine, transfer));
    if (status == MW_OK)
        count_success(self);
    self->last_result = status;
    return status;
}

static claim *claim_of(const lane *self)
{
    return &shared->nodes[self->target].claims[self->home->number][self->kind];
}

static bool may_write(const lane *self)
{
    const claim *ours = claim_of(self);
    return ours->admitted == self->home->incarnation && ours->state == IDLE;
}

/* True if data was moved. */
static bool try_request(lane *self)
{
    listing *target = &shared->nodes[self->target];
    uint64_t incarnation = target->incarnation;
    uint64_t source = target->sources[self->kind];
    uint64_t window = target->windows[self->home->number][self->kind];
    if (incarnation == 0 || target->incarnation != incarnation || !may_write(self) ||
        !open_peer(self))
        return false;

    check_buffer_is_untouched(self);
    plan_make(&self->plan, any_number(&self->chance));
    if (self->plan.op == MW_READ)
        return carry_out(self, make_request(self, source, incarnation)) == MW_OK;
    claim *ours = claim_of(self);
    ours->aimed_at = incarnation;
    ours->serial = self->plan.serial;
    ours->state = WRITING;
    bool succeeded = carry_out(self, make_request(self, window, incarnation)) == MW_OK;
    ours->state = succeeded ? SUCCEEDED : FAILED;
    return succeeded && self->plan.piece_count > 0;
}

/* Never for long after a failure, whose remains the next request should meet. */
static void rest(lane *self)
{
    double seconds = (double)(now_ms() - self->started_at_ms) / 1000;
    bool greedy = processor_seconds() > PROCESSOR_SHARE * (seconds + 2);
    bool is_long = greedy && self->last_result == MW_OK;
    sleep_ms((int64_t)below(&self->chance, is_long ? LONG_REST_MS : SHORT_REST_MS));
}

static void ride_out_storm(lane *self)
{
    while (shared->phase == STORM) {
        try_request(self);
        if (one_in(&self->chance, 100))
            close_peer(self);
        rest(self);
    }
}

/* Whatever happened before, the peer must be within reach again, and check our last write. */
static void recover(lane *self)
{
    patience waiter = {0};
    for (bool reached = false; !reached || !may_write(self); sleep_ms(SHORT_REST_MS)) {
        reached = reached || try_request(self);
        if (has_run_out(&waiter, HANG_MS))
            give_up("%s: no request succeeds, with nothing in its way: %s", self->label,
                    mw_last_error());
    }
}

static void *run(void *argument)
{
    lane *self = argument;
    for (phase present = shared->phase; present != OVER; present = shared->phase) {
        if (present == STORM) {
            ride_out_storm(self);
            continue;
        }
        if (present == CALM)
            recover(self);
        else
            close_peer(self);
        unsigned storms = shared->storms;
        shared->nodes[self->home->number].lanes_done++;
        while (shared->phase == present && shared->storms == storms)
            sleep_ms(POLL_MS);
    }
    check_buffer_is_untouched(self);
    return NULL;
}

lane *lane_start(const node *home, unsigned target, memory_kind kind, uint64_t seed)
{
    lane *self = calloc(1, sizeof *self);
    self->home = home;
    self->target = target;
    self->kind = kind;
    self->chance.seed = seed;
    self->started_at_ms = now_ms();
    snprintf(self->label, sizeof self->label, "node %u, to %s memory of node %u", home->number,
             kind == ALLOCATED ? "allocated" : "the caller's", target);
    if ((home->number + target) % 3 == 0)
        name_of_node(target, self->peer_name);
    else
        memcpy(self->peer_name, shared->nodes[target].relay_name, MW_NAME_SIZE);

    self->buffer = node_memory(home, (target + kind) % MEMORY_KINDS);
    memset(self->buffer, POISON, BUFFER_BYTES);
    require_ok(mw_register(home->engine, self->buffer, BUFFER_BYTES, MW_LOCAL_ONLY));
    if (pthread_create(&self->thread, NULL, run, self) != 0)
        give_up("%s: cannot start a thread", self->label);
    return self;
}

void lane_finish(lane *self)
{
    pthread_join(self->thread, NULL);
    free(self);
}
