/* Serving Mooncake's nodes: our descriptor, and the rails that they ask for. */
#include "base/error.h"
#include "base/json.h"
#include "base/workers.h"
#include "transport/rails/fitting.h"
#include "transport/rails/pairing.h"
#include "transport/rdma/mooncake.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- The descriptor ------------------------------------------------------------------------- */

typedef struct lineup {
    rails_transport *rails;
    mw_nic_state states[MW_MAX_NICS];
    rails_set listed;
    unsigned count;
    unsigned order[MW_MAX_NICS];
} lineup;

static int nic_named(const rails_transport *rails, const char *name)
{
    for (unsigned nic = 0; nic < rails->nic_count; nic++) {
        if (strcmp(rails->nics[nic].port->name, name) == 0)
            return (int)nic;
    }
    return -1;
}

/* Also drops the NICs that are down from the list. */
static void line_up(lineup *nics, json_t *names)
{
    for (size_t i = 0; i < json_array_size(names); i++) {
        int nic = nic_named(nics->rails, json_string_value(json_array_get(names, i)));
        if (nic < 0 || nics->states[nic].address_count == 0) {
            json_array_remove(names, i--);
        } else if (!(nics->listed & rails_bit((unsigned)nic))) {
            nics->listed |= rails_bit((unsigned)nic);
            nics->order[nics->count++] = (unsigned)nic;
        }
    }
}

/* Mooncake numbers NICs as it meets them in the matrix, going by descending location, and takes
 * those numbers for places in "devices". */
static void line_up_as_mooncake_would(lineup *nics, json_t *matrix)
{
    for (const char *previous = NULL;;) {
        const char *next = NULL;
        const char *location = NULL;
        json_t *row = NULL;
        json_object_foreach (matrix, location, row) {
            if ((!previous || strcmp(location, previous) < 0) &&
                (!next || strcmp(location, next) > 0))
                next = location;
        }
        if (!next)
            return;
        line_up(nics, json_array_get(json_object_get(matrix, next), 0));
        line_up(nics, json_array_get(json_object_get(matrix, next), 1));
        previous = next;
    }
}

static json_t *describe_buffer(const lineup *nics, const rails_window *window)
{
    rails_grant grant = rails_grant_of(window);
    json_t *keys = json_array();
    for (unsigned i = 0; i < nics->count; i++) {
        bool registered = grant.reach.allowed & rails_bit(nics->order[i]);
        mw_reader card = rails_card_for(grant.cards, grant.reach.allowed, nics->order[i]);
        json_array_append_new(keys, json_integer(registered ? mw_get32(&card) : 0));
    }
    /* Local keys mean nothing to a peer, but their number is checked. */
    return json_pack("{s:s, s:I, s:I, s:O, s:o}", "name", window->location, "addr",
                     (json_int_t)grant.start, "length", (json_int_t)(grant.end - grant.start),
                     "rkey", keys, "lkey", keys);
}

static int by_age(const void *a, const void *b)
{
    uint64_t first = (*(const rails_window *const *)a)->range.serial;
    uint64_t second = (*(const rails_window *const *)b)->range.serial;
    return (first > second) - (first < second);
}

static size_t gather_windows(const mw_region_tree *tree, const rails_window **windows)
{
    size_t count = 0;
    for (const mw_registration *range = mw_region_tree_after(tree, 0, 0); range;
         range = mw_region_tree_after(tree, range->start, range->serial)) {
        const rails_window *window = mw_container_of(range, rails_window, range);
        if (range->memory.access == MW_LOCAL_ONLY || window->reach.allowed == 0)
            continue;
        if (windows)
            windows[count] = window;
        count++;
    }
    return count;
}

/* Oldest first, and as many as fit Mooncake's limit of 1 MiB. */
static json_t *describe_buffers(const lineup *nics)
{
    rails_transport *rails = nics->rails;
    size_t fitting = (MW_MIB - 32 * MW_KIB) / (120 + 22 * nics->count);
    mw_read_lock(&rails->windows_lock);
    size_t count = gather_windows(&rails->windows, NULL);
    const rails_window **windows = calloc(count + 1, sizeof(rails_window *));
    json_t *buffers = windows ? json_array() : NULL;
    if (buffers)
        qsort(windows, gather_windows(&rails->windows, windows), sizeof(rails_window *), by_age);
    for (size_t i = 0; buffers && i < MW_MIN(count, fitting); i++)
        json_array_append_new(buffers, describe_buffer(nics, windows[i]));
    mw_read_unlock(&rails->windows_lock);
    free(windows);
    return buffers;
}

char *rdma_mooncake_descriptor(void *transport)
{
    lineup nics = {.rails = transport};
    rails_copy_states(transport, nics.states);
    json_t *matrix = rails_matrix(transport);
    line_up_as_mooncake_would(&nics, matrix);
    if (nics.count == 0) {
        json_decref(matrix);
        return strdup("{}"); /* which leaves TCP */
    }
    json_t *devices = json_array();
    for (unsigned i = 0; i < nics.count; i++) {
        const mw_nic_state *state = &nics.states[nics.order[i]];
        json_array_append_new(devices, json_pack("{s:s, s:i, s:o}", "name",
                                                 nics.rails->nics[nics.order[i]].port->name, "lid",
                                                 (int)state->local_id, "gid",
                                                 rdma_gid_to_json(state->addresses[0].bytes)));
    }
    return mw_json_text(json_pack("{s:s, s:o, s:o, s:o}", "protocol", "rdma", "devices", devices,
                                  "priority_matrix", matrix, "buffers", describe_buffers(&nics)),
                        JSON_COMPACT);
}

/* ---- Handshakes -----------------------------------------------------------------------------
 * Mooncake never says that it is done with a rail, so one stays until a new one between the same
 * NICs replaces it, or it is the oldest of too many. The lock is never held over the NIC's work. */

/* Each keeps a helper thread, and a slow node must leave some for the others. */
enum { MOST_FITTINGS_FOR_A_NODE = MW_MAX_WORKERS / 2 };

typedef struct berth {
    mw_list node;
    rdma_handshake request;
    rdma_card ours;
    void *endpoint; /* NULL while it is being made, and the berth is then its maker's to free */
    bool replaced;  /* meanwhile */
} berth;

static berth *berth_at(mw_list *node)
{
    return mw_container_of(node, berth, node);
}

static void evict(rails_transport *rails, berth *place, mw_list *evicted)
{
    place->replaced = true;
    if (place->endpoint) {
        mw_list_move(evicted, &place->node);
        rails->mooncake.count--;
    }
}

static void demolish(const rails_transport *rails, mw_list *berths)
{
    mw_list_for_each (node, berths) {
        rails->fabric->destroy(berth_at(node)->endpoint);
        free(berth_at(node));
    }
    mw_list_init(berths);
}

void rdma_mooncake_close(rails_transport *rails)
{
    demolish(rails, &rails->mooncake.rails);
}

static mw_status choose_address(rails_transport *rails, const rdma_handshake *request,
                                rails_fitting *fitting)
{
    const char *at = strchr(request->receiver, '@');
    int nic = at ? nic_named(rails, at + 1) : -1;
    if (nic < 0)
        return mw_fail(MW_ERR_NOT_FOUND, "this node has no such NIC");
    mw_nic_state states[MW_MAX_NICS];
    rails_copy_states(rails, states);
    mw_nic_state theirs = {.address_count = 1};
    memcpy(theirs.addresses[0].bytes, request->card.gid, sizeof request->card.gid);
    theirs.addresses[0].kind =
        (uint8_t)(request->card.lid != 0 ? RDMA_INFINIBAND : rdma_roce_kind(request->card.gid));
    rails_addresses addresses;
    if (!rails_pick_addresses(&states[nic], &theirs, 0, &addresses))
        return mw_fail(MW_ERR_UNREACHABLE, "the NIC is down, or has no address of that kind");
    fitting->nic = (unsigned)nic;
    fitting->config.address = addresses.ours;
    return MW_OK;
}

static bool from_one_node(const rdma_handshake *a, const rdma_handshake *b)
{
    return strncmp(a->sender, b->sender, strcspn(a->sender, "@") + 1) == 0;
}

/* MW_OK: it is a repeat, and `ours` has the answer. MW_PENDING: the berth is listed, to be made. */
static mw_status reserve(rails_transport *rails, berth *wanted, mw_list *evicted)
{
    const rdma_handshake *request = &wanted->request;
    berth *old = NULL;
    unsigned fittings = 0;
    mw_list_for_each (node, &rails->mooncake.rails) {
        berth *place = berth_at(node);
        fittings += !place->endpoint && from_one_node(&place->request, request);
        if (!place->replaced && strcmp(place->request.sender, request->sender) == 0 &&
            strcmp(place->request.receiver, request->receiver) == 0)
            old = place;
    }
    if (old && old->endpoint &&
        memcmp(&old->request.card, &request->card, sizeof request->card) == 0) {
        wanted->ours = old->ours;
        return MW_OK;
    }
    if (fittings >= MOST_FITTINGS_FOR_A_NODE)
        return mw_fail(MW_ERR_LIMIT, "your node is making too many rails at once");
    if (old)
        evict(rails, old, evicted);
    mw_list_append(&rails->mooncake.rails, &wanted->node);
    return MW_PENDING;
}

static mw_status occupy(rails_transport *rails, berth *place, rails_fitting *fitting,
                        mw_list *evicted)
{
    mw_list_remove(&place->node);
    if (fitting->status != MW_OK)
        return mw_fail(fitting->status, "%s", fitting->cause);
    if (place->replaced)
        return mw_fail(MW_ERR_CANCELLED, "a later handshake has replaced this one");
    mw_list_for_each (node, &rails->mooncake.rails) {
        if (rails->mooncake.count >= rails->most_rails && berth_at(node)->endpoint)
            evict(rails, berth_at(node), evicted);
    }
    place->endpoint = fitting->endpoint;
    fitting->endpoint = NULL;
    rdma_card_decode(&fitting->ours, &place->ours);
    mw_list_append(&rails->mooncake.rails, &place->node);
    rails->mooncake.count++;
    return MW_OK;
}

static mw_status find_or_make_berth(rails_transport *rails, const rdma_handshake *request,
                                    rdma_card *ours)
{
    if (!request->has_address || request->card.queue_count == 0)
        return mw_fail(MW_ERR_UNSUPPORTED, "Moonwire needs Mooncake 0.3.11 or later for RDMA");
    rails_fitting fitting = {.rails = rails,
                             .config = {.queues = request->card.queue_count, .for_mooncake = true}};
    mw_status status = choose_address(rails, request, &fitting);
    if (status != MW_OK)
        return status;
    rdma_card_encode(&request->card, &fitting.theirs);
    berth *place = calloc(1, sizeof *place);
    if (!place)
        return mw_fail_no_memory("a rail");
    place->request = *request;
    mw_list evicted;
    mw_list_init(&evicted);

    pthread_mutex_lock(&rails->mooncake.lock);
    status = reserve(rails, place, &evicted);
    if (status == MW_PENDING) {
        pthread_mutex_unlock(&rails->mooncake.lock);
        demolish(rails, &evicted);
        rails_fit(&fitting);
        pthread_mutex_lock(&rails->mooncake.lock);
        status = occupy(rails, place, &fitting, &evicted);
    }
    *ours = place->ours;
    if (!place->endpoint)
        free(place);
    pthread_mutex_unlock(&rails->mooncake.lock);

    demolish(rails, &evicted);
    if (fitting.endpoint)
        rails->fabric->destroy(fitting.endpoint);
    return status;
}

char *rdma_mooncake_answer(void *transport, const char *json, size_t bytes)
{
    rdma_handshake request;
    rdma_handshake reply = {0};
    mw_status status =
        rdma_handshake_decode(json, bytes, &request)
            ? find_or_make_berth(transport, &request, &reply.card)
            : mw_fail(MW_ERR_LIMIT, "a rail has at most %d queue pairs", MW_MAX_QUEUES);
    if (status != MW_OK)
        mw_copy_text(reply.refusal, sizeof reply.refusal, mw_last_error());
    memcpy(reply.sender, request.receiver, sizeof reply.sender);
    memcpy(reply.receiver, request.sender, sizeof reply.receiver);
    return rdma_handshake_encode(&reply);
}
