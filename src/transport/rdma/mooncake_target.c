/* Making the rails that Mooncake's nodes ask for.
 *
 * Mooncake never says that it is done with a rail, so one stays until a new one between the same
 * NICs replaces it, or it is the oldest of too many. The lock is never held over the NIC's work. */
#include "base/error.h"
#include "base/workers.h"
#include "transport/rails/fitting.h"
#include "transport/rails/pairing.h"
#include "transport/rdma/mooncake.h"

#include <stdio.h>
#include <stdlib.h>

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
    int nic = at ? rails_nic_named(rails, at + 1) : -1;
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
