/* A snapshot of the counters, which live with each route and each visit. */
#include "base/error.h"
#include "engine/core.h"
#include "engine/queue.h"

#include <stdlib.h>

typedef struct row {
    mw_counters counters;
    char peer[MW_NAME_SIZE];
} row;

typedef struct snapshot {
    mw_core *core;
    row *rows;
    size_t count, capacity;
    bool out_of_memory;
} snapshot;

static void add_row(snapshot *table, const char *peer, unsigned transport, mw_counters counters)
{
    if (table->count == table->capacity) {
        size_t capacity = MW_MAX(2 * table->capacity, (size_t)8);
        row *rows = realloc(table->rows, capacity * sizeof *rows);
        if (!rows) {
            table->out_of_memory = true;
            return;
        }
        table->rows = rows;
        table->capacity = capacity;
    }
    row *added = &table->rows[table->count++];
    added->counters = counters;
    added->counters.transport = table->core->transports[transport].ops.name;
    mw_copy_text(added->peer, sizeof added->peer, peer);
}

static void add_peers(snapshot *table)
{
    mw_core *core = table->core;
    for (uint32_t slot = 0; slot < atomic_load(&core->peers.slot_count); slot++) {
        mw_peer_state *peer = mw_handle_acquire_slot(&core->peers, slot);
        if (!peer)
            continue;
        mw_peer_lock(peer);
        for (unsigned i = 0; i < core->transport_count; i++) {
            if (peer->routes[i].counters.connects > 0)
                add_row(table, peer->name, i, peer->routes[i].counters);
        }
        mw_peer_unlock(peer);
        mw_peer_release(peer);
    }
}

/* What belongs to the session as a whole goes in the guest's first row. */
static void add_guest(snapshot *table, const mw_guest *guest)
{
    mw_counters counters = {.notifications = guest->notifications, .connects = guest->connects};
    unsigned transports = table->core->transport_count;
    bool any_used = false;
    unsigned last_resort = 0; /* for one that has only talked */
    for (unsigned i = 0; i < transports; i++) {
        any_used |= guest->visits[i].used;
        if (mw_transport_name_for(&table->core->transports[i].ops,
                                  guest == table->core->guests.of_mooncake))
            last_resort = i;
    }
    for (unsigned i = 0; i < transports; i++) {
        const mw_visit *visit = &guest->visits[i];
        if (any_used ? !visit->used : i != last_resort)
            continue;
        counters.inbound = 1;
        counters.bytes_read = visit->bytes_read;
        counters.bytes_written = visit->bytes_written;
        counters.spans = visit->spans;
        counters.spans_refused = visit->spans_refused;
        add_row(table, guest->name, i, counters);
        counters = (mw_counters){0};
    }
}

static void add_guests(void *argument)
{
    snapshot *table = argument;
    for (int state = 0; state < MW_GUEST_STATES; state++) {
        mw_list_for_each (node, &table->core->guests.by_state[state])
            add_guest(table, mw_container_of(node, mw_guest, by_state));
    }
}

mw_status mw_engine_counters(mw_engine engine, mw_counters_visitor visit, void *context)
{
    if (!visit)
        return mw_fail(MW_ERR_INVALID, "visit is NULL");
    snapshot table = {.core = mw_core_enter(engine)};
    if (!table.core)
        return MW_ERR_HANDLE;
    add_peers(&table);
    mw_loop_call(table.core->control, add_guests, &table);
    /* Leave first: the visitor may call anything, even mw_engine_destroy(). */
    mw_core_leave(table.core, MW_OK);

    for (size_t i = 0; i < table.count && !table.out_of_memory; i++) {
        table.rows[i].counters.peer = table.rows[i].peer;
        visit(context, &table.rows[i].counters);
    }
    free(table.rows);
    return table.out_of_memory ? mw_fail_no_memory("the counters") : MW_OK;
}
