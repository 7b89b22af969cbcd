/* Our own memory, as the NICs know it. */
#include "transport/rails/rails.h"

#include "base/error.h"

#include <inttypes.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { REMOVAL_ATTEMPTS = 3, MOST_REFUSAL_WARNINGS = 8 };

rails_grant rails_grant_of(const rails_window *window)
{
    const mw_registration *range = &window->range;
    return (rails_grant){.start = range->start,
                         .end = range->end,
                         .serial = range->serial,
                         .access = range->memory.access,
                         .reach = window->reach,
                         .cards = {window->cards.bytes, window->cards.used},
                         .device = range->memory.cpu_accessible
                                       ? 0
                                       : rails_device_at(window->location, range->serial)};
}

static void remove_region(rails_transport *rails, const rails_window *window, unsigned nic)
{
    for (int attempt = 0; attempt < REMOVAL_ATTEMPTS; attempt++) {
        if (rails->fabric->remove_region(window->regions[nic].handle))
            return;
    }
    /* Those who know its key lose their rails, and nobody is given it again. */
    rails_log(rails, MW_LOG_ERROR, "NIC %s keeps 0x%" PRIx64 " registered; cutting off all peers",
              rails->nics[nic].port->name, window->range.start);
    rails_dismiss_visitors(rails);
}

static void remove_regions(rails_transport *rails, rails_window *window)
{
    rails_for_each_bit (nic, window->reach.allowed)
        remove_region(rails, window, nic);
    window->reach = (rails_reach){0};
    window->cards.used = 0;
}

void rails_remove_memory(void *transport, void *key)
{
    rails_transport *rails = transport;
    for (rails_window *window = key, *next = NULL; window; window = next) {
        next = window->next;
        if (window->open) {
            mw_write_lock(&rails->windows_lock);
            mw_region_tree_remove(&rails->windows, &window->range);
            mw_write_unlock(&rails->windows_lock);
        }
        remove_regions(rails, window);
        free(window->cards.bytes);
        free(window);
    }
}

/* ---- Registering ---------------------------------------------------------------------------- */

static int node_of_page(uint64_t address)
{
    int node = -1;
    syscall(SYS_get_mempolicy, &node, NULL, 0, mw_pointer(address), MPOL_F_NODE | MPOL_F_ADDR);
    return node;
}

/* Memory that is spread over several nodes is near every NIC. */
static int node_of(const mw_memory *memory)
{
    enum { SAMPLES = 5 };
    uint64_t start = (uintptr_t)memory->address;
    int node = node_of_page(start);
    for (uint64_t i = 1; i < SAMPLES; i++) {
        if (node_of_page(start + (memory->length - 1) / (SAMPLES - 1) * i) != node)
            return -1;
    }
    return node;
}

static rails_reach reach_of(rails_transport *rails, const mw_memory *memory,
                            char location[MW_LABEL_SIZE])
{
    mw_copy_text(location, MW_LABEL_SIZE, "*");
    if (!memory->device) /* the transport's own pages */
        return (rails_reach){rails_first(rails->nic_count), rails_first(rails->nic_count)};
    int index = memory->index < 0 && memory->cpu_accessible ? node_of(memory) : memory->index;
    if (index >= 0)
        snprintf(location, MW_LABEL_SIZE, "%.10s:%d", memory->device->name, index % 10000);
    pthread_mutex_lock(&rails->state_lock);
    rails_reach reach = rails_topology_reach(&rails->topology, location, memory->bus_id);
    pthread_mutex_unlock(&rails->state_lock);
    return reach;
}

static mw_status add_regions(rails_transport *rails, rails_window *window, rails_reach reach)
{
    const mw_registration *range = &window->range;
    mw_card card;
    rails_for_each_bit (nic, reach.allowed) {
        mw_nic *port = rails->nics[nic].port;
        mw_status status =
            rails->fabric->add_region(port, &range->memory, range->start, range->end - range->start,
                                      &window->regions[nic], &card);
        if (status != MW_OK)
            return mw_fail(
                status, "NIC %s cannot take the %s memory from 0x%" PRIx64 " to 0x%" PRIx64 ": %s",
                port->name, range->memory.device ? range->memory.device->name : "cpu", range->start,
                range->end, mw_last_error());
        window->reach.allowed |= rails_bit(nic);
        mw_put_bytes(&window->cards, card.bytes, card.size);
    }
    window->reach.near = reach.near;
    return window->cards.out_of_memory ? mw_fail_no_memory("its keys") : MW_OK;
}

static uint64_t largest_piece(const rails_transport *rails, rails_set nics)
{
    uint64_t bytes = UINT64_MAX;
    rails_for_each_bit (nic, nics)
        bytes = MW_MIN(bytes, rails->nics[nic].port->max_region);
    return bytes;
}

static mw_status add_pieces(rails_transport *rails, const mw_memory *memory, rails_reach reach,
                            const char location[MW_LABEL_SIZE], rails_window **first)
{
    uint64_t piece = largest_piece(rails, reach.allowed);
    uint64_t start = (uintptr_t)memory->address;
    uint64_t end = start + memory->length;
    mw_status status = MW_OK;
    for (rails_window **place = first; start < end && status == MW_OK; place = &(*place)->next) {
        *place = calloc(1, sizeof **place + rails->nic_count * sizeof(mw_nic_region));
        if (!*place)
            return mw_fail_no_memory("its record");
        (*place)->range = (mw_registration){.start = start,
                                            .end = start + MW_MIN(piece, end - start),
                                            .serial = atomic_fetch_add(&rails->last_serial, 1) + 1,
                                            .memory = *memory};
        (*place)->rails = rails;
        memcpy((*place)->location, location, MW_LABEL_SIZE);
        status = add_regions(rails, *place, reach);
        start = (*place)->range.end;
    }
    return status;
}

/* Whether memory that a NIC has refused is registered all the same, to go another way. */
static bool may_go_without_nics(const rails_transport *rails, const mw_memory *memory)
{
    return memory->device && (!memory->cpu_accessible || !rails->host->is_demanded(rails->core));
}

mw_status rails_add_memory(void *transport, const mw_memory *memory, void **key)
{
    rails_transport *rails = transport;
    char location[MW_LABEL_SIZE];
    rails_window *first = NULL;
    mw_status status =
        add_pieces(rails, memory, reach_of(rails, memory, location), location, &first);
    if (status == MW_OK) {
        *key = first;
        return MW_OK;
    }
    char cause[512];
    mw_copy_text(cause, sizeof cause, mw_last_error());
    rails_remove_memory(rails, first);
    if (status == MW_ERR_NO_MEMORY || !may_go_without_nics(rails, memory))
        return mw_fail(status, "%s", cause);

    mw_log_level level = rails->refusals++ < MOST_REFUSAL_WARNINGS ? MW_LOG_WARNING : MW_LOG_INFO;
    rails_log(rails, level, "%s will not carry a region, because %s", rails->name, cause);
    /* It is one piece, which tells both ends' schedulers to decline the memory. */
    status = add_pieces(rails, memory, (rails_reach){0}, location, &first);
    *key = first;
    return status;
}

void rails_open_memory(void *key)
{
    rails_transport *rails = ((rails_window *)key)->rails;
    mw_write_lock(&rails->windows_lock);
    for (rails_window *window = key; window; window = window->next) {
        mw_region_tree_insert(&rails->windows, &window->range);
        window->open = true;
    }
    mw_write_unlock(&rails->windows_lock);
}

/* ---- Unregistering --------------------------------------------------------------------------
 * Our own transfers may need the keys until `remove_memory`, which is when the NICs shut peers out
 * and so keep the promise. Telling peers beforehand only spares them a broken rail. */

mw_status rails_drain(void *transport, void *key, int64_t deadline)
{
    (void)deadline;
    rails_transport *rails = transport;
    mw_memory memory = ((rails_window *)key)->range.memory;
    if (memory.access == MW_LOCAL_ONLY)
        return MW_OK;
    mw_write_lock(&rails->windows_lock);
    for (rails_window *window = key; window; window = window->next) {
        mw_region_tree_remove(&rails->windows, &window->range);
        window->range.memory.access = MW_LOCAL_ONLY;
        mw_region_tree_insert(&rails->windows, &window->range);
    }
    mw_write_unlock(&rails->windows_lock);
    uint64_t start = (uintptr_t)memory.address;
    rails_have_visitors_forget(rails, start, start + memory.length);
    return MW_OK;
}

mw_status rails_fence(void *transport, int64_t deadline)
{
    (void)transport;
    (void)deadline;
    return MW_OK;
}
