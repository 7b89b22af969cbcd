#include "soak/host.h"

#include "soak/blocks.h"
#include "soak/dice.h"
#include "soak/plan.h"

#include <inttypes.h>
#include <malloc.h>

/* What a window holds between writes, and what a range holds while it is not registered. */
enum { BLANK = 0xa5, SEAL = 0x3e };

enum { POLL_MS = 10, POLLS_BETWEEN_SEALS = 50, LONGEST_SEAL_MS = 1000 };

typedef struct range {
    char label[64];
    uint8_t *memory;
    uint8_t *contents; /* `memory`, or the copy of it while it is sealed */
    mw_access access;
    bool littered;     /* a write has failed, and none has succeeded since */
    uint64_t notified; /* the serial of the last notification */
} range;

struct host {
    const node *home;
    listing *listed;
    dice chance;
    /* Those at our own number are the sources. */
    range ranges[NODES][MEMORY_KINDS];
    range *withdrawn;
    patience withdrawal;
    int64_t sealed_until_ms;
    plan plan;
    uint8_t copy[BUFFER_BYTES];
};

/* ---- Writes --------------------------------------------------------------------------------- */

static void check_blank(const range *window, size_t start, size_t length)
{
    size_t run = length_of_run(window->contents + start, BLANK, length);
    if (run < length)
        give_up("%s: byte %zu was written outside any request, or after its end", window->label,
                start + run);
}

static void check_guard_zones(const range *window)
{
    check_blank(window, 0, GUARD_BYTES);
    check_blank(window, BUFFER_BYTES - GUARD_BYTES, GUARD_BYTES);
}

static void clear_litter(range *window)
{
    check_guard_zones(window);
    memset(window->contents, BLANK, BUFFER_BYTES);
    window->littered = false;
}

static void check_pieces(const range *window, const plan *written, int excused, const char *moment)
{
    for (size_t i = 0; i < written->piece_count; i++) {
        const piece *part = &written->pieces[i];
        const uint8_t *bytes = window->contents + part->remote;
        size_t right = length_of_match(bytes, written->serial, part->remote, part->length, excused);
        if (right < part->length)
            give_up("%s: write %" PRIx64
                    " %s with a wrong byte, 0x%02x, at %zu of %zu in entry %zu",
                    window->label, written->serial, moment, bytes[right], right, part->length, i);
    }
}

static void check_note(host *self, const mw_notification *note)
{
    note_header header = {.writer = NODES};
    if (note->bytes >= sizeof header)
        memcpy(&header, note->data, sizeof header);
    char sender[MW_NAME_SIZE];
    name_of_node(header.writer, sender);
    plan_make(&self->plan, header.serial);
    size_t bytes = self->plan.note_bytes;
    if (header.writer >= NODES || header.kind >= MEMORY_KINDS || !self->plan.notifies ||
        strcmp(note->sender, sender) != 0 || note->bytes != sizeof header + bytes ||
        length_of_match((const uint8_t *)note->data + sizeof header, header.serial, 0, bytes, -1) <
            bytes)
        give_up("node %u: a notification from %s is damaged", self->home->number, note->sender);

    range *window = &self->ranges[header.writer][header.kind];
    const claim *theirs = &self->listed->claims[header.writer][header.kind];
    if (window->notified == header.serial)
        give_up("%s: notification %" PRIx64 " came twice", window->label, header.serial);
    if (theirs->state == IDLE || theirs->serial != header.serial)
        return; /* of a request that failed, whose bytes may be gone by now */
    window->notified = header.serial;
    check_pieces(window, &self->plan, -1, "was notified");
    count(self->plan.piece_count > 0 ? NOTES_AFTER_DATA : NOTES_ALONE);
}

static void take_notes(host *self, int64_t timeout_ms)
{
    for (;; timeout_ms = 0) {
        mw_notification *note = NULL;
        mw_status status = mw_notification_take(self->home->engine, timeout_ms, &note);
        if (status == MW_PENDING)
            return;
        require_status_ok(status, "mw_notification_take()");
        check_note(self, note);
        mw_free(note);
    }
}

static void check_success(range *window, const plan *written)
{
    if (written->notifies && window->notified != written->serial)
        give_up("%s: write %" PRIx64 " succeeded without its notification", window->label,
                written->serial);
    check_pieces(window, written, -1, "succeeded");
    for (size_t i = 0; i < written->piece_count; i++)
        memset(window->contents + written->pieces[i].remote, BLANK, written->pieces[i].length);
    if (!window->littered)
        check_blank(window, 0, BUFFER_BYTES);
    else if (written->piece_count > 0) /* so the writer's old connections have been retired */
        clear_litter(window);
}

static void settle_claim(host *self, unsigned writer, memory_kind kind)
{
    claim *theirs = &self->listed->claims[writer][kind];
    range *window = &self->ranges[writer][kind];
    claim_state state = theirs->state;
    if (state != SUCCEEDED && state != FAILED)
        return;
    bool is_ours = theirs->aimed_at == self->home->incarnation;
    take_notes(self, 0);
    plan_make(&self->plan, theirs->serial);
    if (!is_ours && !window->littered) {
        check_blank(window, 0, BUFFER_BYTES);
    } else if (is_ours && state == SUCCEEDED) {
        check_success(window, &self->plan);
    } else if (is_ours) {
        /* The writer's poison would show that its buffer was read too late. Over shm that may
         * happen to a receiver which is held up in mid-copy. */
        if (!window->littered && is_tcp_between(writer, self->home->number))
            check_pieces(window, &self->plan, BLANK, "failed");
        window->littered = true;
    }
    theirs->state = IDLE;
}

/* What a dead writer left in the network must not land among its successor's writes. */
static void admit(host *self, unsigned writer)
{
    uint64_t incarnation = shared->nodes[writer].incarnation;
    claim *claims = self->listed->claims[writer];
    if (incarnation == 0 || claims[MEMORY_KINDS - 1].admitted == incarnation)
        return;
    char name[MW_NAME_SIZE];
    name_of_node(writer, name);
    mw_status status = mw_disconnect(self->home->engine, name, POLL_MS);
    if (status == MW_ERR_BUSY)
        return;
    if (status != MW_ERR_NOT_FOUND) {
        require_status_ok(status, "mw_disconnect()");
        count(DISCONNECTIONS);
    }
    for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++) {
        if (claims[kind].admitted == incarnation)
            continue; /* by our forerunner, in its last moment */
        clear_litter(&self->ranges[writer][kind]);
        claims[kind].state = IDLE;
        claims[kind].admitted = incarnation;
    }
}

/* ---- Unregistering -------------------------------------------------------------------------- */

/* A window that is being written to, if a few throws find one. */
static range *choose_range(host *self)
{
    unsigned writer = self->home->number;
    memory_kind kind = below(&self->chance, MEMORY_KINDS);
    for (unsigned throws = one_in(&self->chance, 4) ? 0 : 2 * NODES; throws > 0; throws--) {
        writer = below(&self->chance, NODES);
        if (self->listed->claims[writer][kind].state == WRITING)
            break;
    }
    return &self->ranges[writer][kind];
}

static void try_to_seal(host *self, range *taken)
{
    mw_status status = mw_unregister(self->home->engine, taken->memory, BUFFER_BYTES, POLL_MS);
    if (status == MW_ERR_BUSY && !has_run_out(&self->withdrawal, HANG_MS))
        return;
    require_status_ok(status, "mw_unregister()");
    /* Word by word, so that little can land between the copy and the seal, and go unseen. */
    uint64_t *words = (uint64_t *)taken->memory;
    for (size_t i = 0; i < BUFFER_BYTES / sizeof *words; i++) {
        memcpy(self->copy + i * sizeof *words, &words[i], sizeof *words);
        memset(&words[i], SEAL, sizeof *words);
    }
    taken->contents = self->copy;
    self->sealed_until_ms = now_ms() + (int64_t)below(&self->chance, LONGEST_SEAL_MS);
}

static void unseal(host *self, range *taken)
{
    size_t run = length_of_run(taken->memory, SEAL, BUFFER_BYTES);
    if (run < BUFFER_BYTES)
        give_up("%s: byte %zu was written after unregistering had succeeded", taken->label, run);
    taken->contents = memcpy(taken->memory, self->copy, BUFFER_BYTES);
    require_ok(mw_register(self->home->engine, taken->memory, BUFFER_BYTES, taken->access));
    self->withdrawn = NULL;
    count(UNREGISTRATIONS);
}

static void withdraw_and_restore(host *self)
{
    bool stormy = shared->phase == STORM;
    if (!self->withdrawn && stormy && one_in(&self->chance, POLLS_BETWEEN_SEALS)) {
        self->withdrawn = choose_range(self);
        self->withdrawal = (patience){0};
    }
    range *taken = self->withdrawn;
    if (taken && taken->contents == taken->memory)
        try_to_seal(self, taken);
    else if (taken && (!stormy || now_ms() >= self->sealed_until_ms))
        unseal(self, taken);
}

/* ---- The host ------------------------------------------------------------------------------- */

static void offer(host *self, unsigned writer, memory_kind kind)
{
    const node *home = self->home;
    range *offered = &self->ranges[writer][kind];
    offered->contents = offered->memory = node_memory(home, kind);
    snprintf(offered->label, sizeof offered->label, "node %u, in %s memory for node %u",
             home->number, kind == ALLOCATED ? "allocated" : "the caller's", writer);
    if (writer == home->number) {
        offered->access = MW_READ_ONLY;
        pattern_fill(offered->memory, source_seed(home->incarnation, kind), 0, BUFFER_BYTES);
        self->listed->sources[kind] = (uintptr_t)offered->memory;
    } else {
        offered->access = MW_READ_WRITE;
        memset(offered->memory, BLANK, BUFFER_BYTES);
        self->listed->windows[writer][kind] = (uintptr_t)offered->memory;
    }
    require_ok(mw_register(home->engine, offered->memory, BUFFER_BYTES, offered->access));
}

host *host_open(const node *home, uint64_t seed)
{
    static host only;
    only.home = home;
    only.listed = &shared->nodes[home->number];
    only.chance.seed = seed;
    for (unsigned writer = 0; writer < NODES; writer++) {
        for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++)
            offer(&only, writer, kind);
    }
    memset(only.copy, BLANK, sizeof only.copy); /* or its first use would look like growth */
    return &only;
}

void host_serve(host *self)
{
    take_notes(self, POLL_MS);
    withdraw_and_restore(self);
    for (unsigned writer = 0; writer < NODES; writer++) {
        if (writer == self->home->number)
            continue;
        for (memory_kind kind = 0; kind < MEMORY_KINDS; kind++)
            settle_claim(self, writer, kind);
        admit(self, writer);
    }
    if (shared->phase != STORM) {
        struct mallinfo2 heap = mallinfo2();
        self->listed->heap_bytes = heap.uordblks + heap.hblkhd;
        self->listed->heap_blocks = blocks_in_use();
    }
}

void host_check_at_rest(host *self)
{
    for (unsigned writer = 0; writer < NODES; writer++) {
        for (memory_kind kind = 0; kind < MEMORY_KINDS && writer != self->home->number; kind++) {
            const range *window = &self->ranges[writer][kind];
            check_guard_zones(window);
            if (!window->littered)
                check_blank(window, 0, BUFFER_BYTES);
        }
    }
}
