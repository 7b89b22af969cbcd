/* Reaching a Mooncake node. It cannot be asked to retire a rail, so a broken one's jobs go again as
 * soon as our own end is drained, as they do in Mooncake. */
#include "transport/rails/link.h"
#include "transport/rdma/mooncake.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct offer {
    mw_list node;
    rails_note rail;
    rdma_card card;
} offer;

typedef struct visit {
    char our_name[MW_NAME_SIZE], their_name[MW_NAME_SIZE];
    mw_list offers; /* the first is with the node if `awaited` */
    bool awaited;
} visit;

static void begin(rails_link *link)
{
    (void)link; /* the descriptor has told us all that there is */
}

static void queue_offer(rails_link *link, rails_rail *rail, const mw_card *ours)
{
    visit *node = link->dialect_state;
    offer *added = calloc(1, sizeof *added);
    if (!added) {
        rails_link_give_up(link, MW_ERR_NO_MEMORY, "out of memory for a rail");
        return;
    }
    added->rail = (rails_note){rail->serial, rail->ours, rail->theirs};
    rdma_card_decode(ours, &added->card);
    mw_list_append(&node->offers, &added->node);
    link->set.host->want_handshake(link->set.route);
}

/* Only a bad key tells us that it has unregistered memory. */
static void retire(rails_link *link, rails_rail *rail)
{
    if (rail->bad_keys > 0) {
        rails_keys_forget(link, 0, UINT64_MAX);
        rails_keys_set_beacon(link, NULL);
    }
    rails_rail_retired(link, rail);
}

static void ask(rails_link *link, rails_job *job)
{
    (void)job;
    link->set.host->relearn(link->set.route);
}

static void leave(rails_link *link)
{
    visit *node = link->dialect_state;
    mw_list_for_each (each, &node->offers)
        free(mw_container_of(each, offer, node));
    free(node);
    link->dialect_state = NULL;
}

static const rails_dialect dialect = {begin, queue_offer, retire, ask, leave, .is_mooncake = true};

/* ---- Handshakes ----------------------------------------------------------------------------- */

static offer *first_offer(const rails_link *link)
{
    const visit *node = link->dialect_state;
    return !node || mw_list_empty(&node->offers) ? NULL
                                                 : mw_container_of(node->offers.next, offer, node);
}

char *rdma_mooncake_next_handshake(void *handle)
{
    rails_link *link = handle;
    rails_link_enter(link);
    const offer *next = first_offer(link);
    char *json = NULL;
    if (next) {
        visit *node = link->dialect_state;
        rdma_handshake request = {.card = next->card};
        /* Under our NIC's own name, this rail and the node's to us would replace each other. */
        snprintf(request.sender, sizeof request.sender, "%s@%s/out", node->our_name,
                 link->rails->nics[next->rail.initiators_nic].port->name);
        snprintf(request.receiver, sizeof request.receiver, "%s@%s", node->their_name,
                 link->theirs[next->rail.targets_nic].name);
        json = rdma_handshake_encode(&request);
        node->awaited = json != NULL;
    }
    rails_link_leave(link);
    return json;
}

static void take_reply(rails_link *link, rails_rail *rail, rdma_handshake *reply)
{
    uint32_t theirs = reply->card.queue_count;
    if (theirs != 0 && theirs != rail->queues) {
        /* Like a stale key, this is put right by trying again. */
        rails_rail_break(link, rail, MW_FABRIC_BAD_KEY, "it has another number of queue pairs");
        link->queues = theirs;
        return;
    }
    if (*reply->refusal || theirs == 0) {
        rails_rail_break(link, rail, MW_FABRIC_BROKEN,
                         *reply->refusal ? reply->refusal : "it refused");
        return;
    }
    if (!reply->has_address) {
        memcpy(reply->card.gid, rail->addresses.theirs.bytes, sizeof reply->card.gid);
        reply->card.lid = link->theirs[rail->theirs].state.local_id;
    }
    mw_card card;
    rdma_card_encode(&reply->card, &card);
    rails_rail_accepted(link, rail, (mw_reader){card.bytes, card.size});
}

void rdma_mooncake_answered(void *handle, const char *json, size_t bytes)
{
    rails_link *link = handle;
    rails_link_enter(link);
    visit *node = link->dialect_state;
    if (node && node->awaited) {
        offer *sent = mw_container_of(mw_list_pop(&node->offers), offer, node);
        rails_rail *rail = rails_rail_named(link, &sent->rail);
        rdma_handshake reply;
        rdma_handshake_decode(json, bytes, &reply);
        node->awaited = false;
        if (rail && rail->state == RAIL_OFFERED)
            take_reply(link, rail, &reply);
        free(sent);
    }
    if (first_offer(link))
        link->set.host->want_handshake(link->set.route);
    rails_link_leave(link);
}

/* ---- Its descriptor ------------------------------------------------------------------------- */

static bool meet(rails_link *link, const json_t *descriptor, rails_topology *topology)
{
    rails_far_nic *nics = rdma_nics_decode(descriptor, topology);
    if (!nics) {
        rails_link_give_up(link, MW_ERR_UNSUPPORTED, "its descriptor lists no NIC");
        return false;
    }
    return rails_link_meet(link, nics, topology->count);
}

static bool add_buffer(rails_link *link, const rails_topology *topology, const json_t *buffer,
                       uint64_t serial)
{
    rails_grant grant;
    rdma_key_cards cards;
    if (!rdma_buffer_decode(buffer, topology, serial, &grant, cards))
        return true;
    if (!link->beacon) {
        rails_grant beacon = grant;
        beacon.access = MW_READ_ONLY; /* it holds the node's data, which probes must not write */
        link->beacon = rails_far_window_create(link, &beacon);
    }
    return rails_keys_add(link, &grant);
}

static void read_descriptor(rails_link *link, const json_t *descriptor)
{
    visit *node = link->dialect_state;
    mw_copy_text(node->their_name, sizeof node->their_name, rdma_node_name(descriptor));
    rails_topology topology = {0};
    if (meet(link, descriptor, &topology)) {
        rails_keys_forget(link, 0, UINT64_MAX);
        rails_keys_set_beacon(link, NULL);
        const json_t *buffers = json_object_get(descriptor, "buffers");
        for (size_t i = 0; i < json_array_size(buffers); i++) {
            if (!add_buffer(link, &topology, json_array_get(buffers, i), i + 1))
                rails_link_give_up(link, MW_ERR_NO_MEMORY, "out of memory for its keys");
        }
    }
    json_decref(topology.matrix);
}

static void judge_doubts(rails_link *link, const mw_published *published)
{
    mw_list_for_each (node, &link->asking) {
        rails_job *job = rails_job_at(node);
        if (job->asked_at > published->asked_at_ns) {
            link->set.host->relearn(link->set.route);
            return;
        }
        for (uint32_t i = 0; i < job->slice->count; i++) {
            if (rails_keys_lacking(link, job->slice->op, job->slice->spans[i]).length > 0)
                rails_job_refuse(job, i, published->unlisted);
        }
        rails_job_resume(link, job);
    }
}

void rdma_mooncake_learn(void *handle, const mw_published *published)
{
    rails_link *link = handle;
    free(published->regions);
    json_t *descriptor = json_loads(published->descriptor, JSON_ALLOW_NUL, NULL);
    rails_link_enter(link);
    if (!link->dialect_state && (link->dialect_state = calloc(1, sizeof(visit)))) {
        visit *node = link->dialect_state;
        mw_list_init(&node->offers);
        mw_copy_text(node->our_name, sizeof node->our_name, published->our_name);
        link->dialect = &dialect;
    }
    if (descriptor && link->dialect_state) {
        read_descriptor(link, descriptor);
        judge_doubts(link, published);
    } else {
        rails_link_give_up(link, MW_ERR_NO_MEMORY, "out of memory for its descriptor");
    }
    rails_link_leave(link);
    json_decref(descriptor);
}
