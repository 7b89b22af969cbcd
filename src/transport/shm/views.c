/* The peer's allocations that we have mapped: copying through them, and leasing them out. */
#include "base/error.h"
#include "transport/shm/link.h"
#include "transport/shm/notes.h"

#include <stdlib.h>
#include <unistd.h>

/* Less than this is likely to be used at once, so it is better left in the cache. */
#define SHORTEST_STREAMED_SLICE (32 * MW_KIB)

typedef struct view {
    shm_connection *connection;
    shm_grant *grant;
    unsigned number;
    uint64_t remote;
    bool writable;
    mw_mapping mapping; /* empty if mapping failed; the grant still has to be freed */
} view;

shm_connection *shm_connection_create(void)
{
    shm_connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    atomic_init(&connection->references, 1);
    connection->socket = -1;
    pthread_mutex_init(&connection->asking, NULL);
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(&connection->views_lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
    return connection;
}

static void free_view(view *mapped)
{
    mw_shared_unmap(&mapped->mapping);
    free(mapped);
}

void shm_connection_release(shm_connection *connection)
{
    if (!connection || atomic_fetch_sub(&connection->references, 1) > 1)
        return;
    for (size_t i = 0; i < connection->views.count; i++)
        free_view(connection->views.items[i].value);
    free(connection->views.items);
    free((void *)connection->by_number);
    mw_shared_unmap(&connection->area);
    mw_shared_unmap(&connection->presence);
    if (connection->socket >= 0)
        close(connection->socket);
    pthread_mutex_destroy(&connection->asking);
    pthread_rwlock_destroy(&connection->views_lock);
    free(connection);
}

static bool is_active(const view *mapped)
{
    return atomic_load(&mapped->grant->state) == SHM_GRANT_ACTIVE;
}

static bool make_place_for(shm_connection *connection, unsigned number)
{
    if (number >= SHM_MAX_GRANTS)
        return false;
    if (number < connection->number_count)
        return !connection->by_number[number];
    view **grown = (view **)realloc((void *)connection->by_number, (number + 1) * sizeof(view *));
    if (!grown)
        return false;
    connection->by_number = grown;
    while (connection->number_count <= number)
        grown[connection->number_count++] = NULL;
    return true;
}

/* Whatever fails here, transfers still work: they go through the target. */
static void add_view(shm_connection *connection, const shm_note *note,
                     const shm_descriptors *received)
{
    view *mapped = make_place_for(connection, note->number) ? malloc(sizeof *mapped) : NULL;
    if (!mapped)
        return;
    *mapped = (view){.connection = connection,
                     .grant = &shm_area_of(connection)->grants[note->number],
                     .number = note->number,
                     .remote = note->address,
                     .writable = note->writable != 0};
    if (received->count == 1)
        mw_shared_map(received->fds[0], note->length, mapped->writable, &mapped->mapping);
    if (shm_ranges_add(&connection->views,
                       (shm_range){note->address, note->address + note->length, mapped}))
        connection->by_number[note->number] = mapped;
    else
        free_view(mapped);
}

/* Notes are lost when the socket is full, so every grant is looked at. Going by their numbers reads
 * memory in order, and no view but those that go. */
static void drop_revoked_views(shm_connection *connection)
{
    shm_grant *grants = shm_area_of(connection)->grants;
    view **by_number = connection->by_number;
    for (unsigned number = 0, count = connection->number_count; number < count; number++) {
        if (atomic_load(&grants[number].state) != SHM_GRANT_REVOKED || !by_number[number] ||
            atomic_load(&grants[number].leases) > 0)
            continue;
        shm_ranges_remove(&connection->views, by_number[number]->remote, by_number[number]);
        atomic_store(&grants[number].state, SHM_GRANT_FREE);
        free_view(by_number[number]);
        by_number[number] = NULL;
    }
}

bool shm_update_views(shm_connection *connection)
{
    pthread_rwlock_wrlock(&connection->views_lock);
    shm_note note;
    shm_descriptors received;
    mw_status status = MW_OK;
    while ((status = shm_receive_note(connection->socket, &note, &received)) == MW_OK) {
        if (note.type == SHM_GRANT)
            add_view(connection, &note, &received);
        shm_close_descriptors(&received);
    }
    drop_revoked_views(connection);
    pthread_rwlock_unlock(&connection->views_lock);
    return status == MW_PENDING;
}

static const shm_range *find_view(const shm_connection *connection, const mw_entry *span,
                                  bool writing)
{
    const shm_ranges *views = &connection->views;
    for (const shm_range *at = shm_ranges_find(views, span->remote, span->length); at;
         at = shm_ranges_twin(views, at)) {
        const view *mapped = at->value;
        if (mapped->mapping.address && (mapped->writable || !writing) && is_active(mapped))
            return at;
    }
    return NULL;
}

static char *address_in(const shm_range *range, uint64_t remote)
{
    return (char *)((const view *)range->value)->mapping.address + (remote - range->start);
}

/* ---- Copying -------------------------------------------------------------------------------- */

static bool all_are_mapped(const shm_connection *connection, const mw_slice *slice)
{
    const shm_range *range = NULL;
    for (const mw_entry *span = slice->spans; span < slice->spans + slice->count; span++) {
        if (range && shm_range_holds(range, span->remote, span->length))
            continue;
        range = find_view(connection, span, slice->op == MW_WRITE);
        if (!range)
            return false;
        /* Together, so that the two page walks overlap. */
        __builtin_prefetch(span->local);
        __builtin_prefetch(address_in(range, span->remote));
    }
    return true;
}

/* Copies the spans from `span` on that lie in the view, and returns the first that does not. */
static const mw_entry *copy_run(const shm_range *range, const mw_entry *span, const mw_slice *slice,
                                mw_streamer streamer)
{
    const mw_entry *end = slice->spans + slice->count;
    bool writing = slice->op == MW_WRITE;
    ptrdiff_t ahead = slice->bytes / slice->count < 2 * MW_KIB ? 16 : 1;
    for (; span < end && shm_range_holds(range, span->remote, span->length); span++) {
        if (end - span > ahead && shm_range_holds(range, span[ahead].remote, span[ahead].length))
            shm_prefetch(writing ? span[ahead].local : address_in(range, span[ahead].remote),
                         span[ahead].length);
        char *theirs = address_in(range, span->remote);
        mw_streaming_copy(streamer, writing ? theirs : span->local, writing ? span->local : theirs,
                          span->length);
    }
    if (streamer)
        mw_streaming_fence();
    return span;
}

static bool copy_announced(shm_lane *lane, const mw_slice *slice)
{
    mw_streamer streamer = slice->bytes >= SHORTEST_STREAMED_SLICE ? lane->shm->streamer : NULL;
    const mw_entry *span = slice->spans;
    const mw_entry *end = span + slice->count;
    while (span < end) {
        const shm_range *range = find_view(lane->connection, span, slice->op == MW_WRITE);
        if (!range)
            break;
        const view *mapped = range->value;
        atomic_store(&lane->ring->copying, mapped->number + 1);
        if (!is_active(mapped))
            break;
        span = copy_run(range, span, slice, streamer);
    }
    atomic_store(&lane->ring->copying, 0); /* also orders the data before the ring */
    return span == end;
}

bool shm_copy_through_views(shm_lane *lane, const mw_slice *slice)
{
    shm_connection *connection = lane->connection;
    pthread_rwlock_rdlock(&connection->views_lock);
    bool copied = all_are_mapped(connection, slice) && copy_announced(lane, slice);
    pthread_rwlock_unlock(&connection->views_lock);
    if (copied && slice->op == MW_WRITE)
        mw_bell_ring(&((shm_presence *)connection->presence.address)->write_arrived);
    return copied;
}

/* ---- Leasing -------------------------------------------------------------------------------- */

static mw_status ask_for_grant(shm_connection *connection, const mw_entry *range, int64_t deadline)
{
    shm_area *area = shm_area_of(connection);
    shm_note ask = {.type = SHM_ASK, .address = range->remote, .length = range->length};
    mw_status status = MW_OK;
    pthread_mutex_lock(&connection->asking);
    if (shm_send_note(connection->socket, ask, NULL, 0))
        connection->asks++;
    else
        status = mw_fail(MW_ERR_UNREACHABLE, "the connection broke; try again");
    while (status == MW_OK && atomic_load(&area->asks_answered) != connection->asks) {
        if (atomic_load(&area->abandoned))
            status = mw_fail(MW_ERR_UNREACHABLE, "the connection broke; try again");
        else if (mw_now() >= deadline)
            status = mw_fail(MW_ERR_STALLED, "no answer within MOONWIRE_CONNECT_TIMEOUT");
        else
            usleep(100);
    }
    pthread_mutex_unlock(&connection->asking);
    shm_update_views(connection);
    return status;
}

static bool try_to_lease(shm_connection *connection, const mw_entry *range, mw_access access,
                         void **lease, void **pointer)
{
    pthread_rwlock_rdlock(&connection->views_lock);
    const shm_range *found = find_view(connection, range, access == MW_READ_WRITE);
    view *mapped = found ? found->value : NULL;
    bool leased = false;
    if (mapped) {
        atomic_fetch_add(&mapped->grant->leases, 1);
        leased = is_active(mapped);
        if (!leased)
            atomic_fetch_sub(&mapped->grant->leases, 1);
    }
    if (leased) {
        atomic_fetch_add(&connection->references, 1);
        *lease = mapped;
        *pointer = address_in(found, range->remote);
    }
    pthread_rwlock_unlock(&connection->views_lock);
    return leased;
}

mw_status shm_lease(shm_connection *connection, const mw_entry *range, mw_access access,
                    int64_t deadline, void **lease, void **pointer)
{
    if (!connection->direct)
        return mw_fail(MW_ERR_UNSUPPORTED, "MOONWIRE_SHM_DIRECT is off at one end");
    if (try_to_lease(connection, range, access, lease, pointer))
        return MW_OK;
    mw_status status = ask_for_grant(connection, range, deadline);
    if (status != MW_OK || try_to_lease(connection, range, access, lease, pointer))
        return status;
    return mw_fail(
        MW_ERR_UNSUPPORTED,
        "the range is not inside memory that it has from mw_allocate and has registered "
        "whole, with that access; or this process had no descriptor or address space for it");
}

bool shm_lease_holds(void *lease)
{
    const view *mapped = lease;
    const shm_connection *connection = mapped->connection;
    return is_active(mapped) && shm_is_alive(connection->presence.address) &&
           !atomic_load(&shm_area_of(connection)->abandoned);
}

void shm_lease_signal(void *lease)
{
    shm_presence *presence = ((const view *)lease)->connection->presence.address;
    mw_streaming_fence();
    mw_bell_publish_and_ring(&presence->write_arrived);
}

void shm_unmap(void *lease)
{
    view *mapped = lease;
    shm_connection *connection = mapped->connection;
    mw_streaming_fence(); /* in case the caller streamed */
    atomic_fetch_sub(&mapped->grant->leases, 1);
    shm_update_views(connection);
    shm_connection_release(connection);
}
