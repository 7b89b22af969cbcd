/* Jetties, bound on both sides, with a completion queue for each endpoint. */
#include "base/clock.h"
#include "transport/ub/urma/ub.h"

#include <sched.h>
#include <stdlib.h>

enum { MOST_COMPLETIONS = 16 };

/* A flush may wait out the jetty's own timeout of half a second. Only a dead device needs more. */
#define DRAIN_LIMIT (5 * MW_SECOND)

typedef struct ub_queue {
    urma_jetty_t *jetty;
    urma_target_jetty_t *peer;
    bool bound, used;
} ub_queue;

typedef struct ub_endpoint {
    ub_nic *nic;
    void *owner;
    urma_jfc_t *completions;
    bool armed; /* under the NIC's `wakeup_lock` */
    uint32_t queue_count;
    ub_queue queues[MW_MAX_QUEUES];
} ub_endpoint;

/* ---- Ending --------------------------------------------------------------------------------- */

static bool halt(urma_jetty_t *jetty)
{
    urma_jetty_attr_t error = {.mask = JETTY_STATE, .state = URMA_JETTY_STATE_ERROR};
    urma_status_t status = URMA_FAIL;
    ub_insist(status = urma_modify_jetty(jetty, &error));
    return status == URMA_SUCCESS;
}

/* The device has let go of a jetty's buffers at its marker. What it never began comes after. */
static void drain(ub_endpoint *endpoint)
{
    int markers = 0;
    for (uint32_t i = 0; i < endpoint->queue_count; i++)
        markers += endpoint->queues[i].used && halt(endpoint->queues[i].jetty);
    int64_t deadline = mw_now() + DRAIN_LIMIT;
    urma_cr_t record;
    while (markers > 0 && mw_now() < deadline) {
        if (urma_poll_jfc(endpoint->completions, 1, &record) == 1)
            markers -= record.status == URMA_CR_WR_FLUSH_ERR_DONE;
        else
            sched_yield();
    }
    for (uint32_t i = 0; i < endpoint->queue_count; i++) {
        while (endpoint->queues[i].used && mw_now() < deadline &&
               urma_flush_jetty(endpoint->queues[i].jetty, 1, &record) != 0)
            ;
    }
}

void ub_destroy(void *handle)
{
    ub_endpoint *endpoint = handle;
    drain(endpoint);
    for (uint32_t i = 0; i < endpoint->queue_count; i++) {
        const ub_queue *queue = &endpoint->queues[i];
        if (queue->bound)
            ub_insist(urma_unbind_jetty(queue->jetty));
        if (queue->peer)
            ub_insist(urma_unimport_jetty(queue->peer));
        ub_insist(urma_delete_jetty(queue->jetty));
    }
    pthread_mutex_lock(&endpoint->nic->wakeup_lock);
    if (endpoint->completions)
        ub_insist(urma_delete_jfc(endpoint->completions));
    pthread_mutex_unlock(&endpoint->nic->wakeup_lock);
    free(endpoint);
}

/* ---- Connecting ----------------------------------------------------------------------------- */

static mw_status add_queue(ub_endpoint *endpoint, uint32_t depth, mw_card *card)
{
    ub_nic *nic = endpoint->nic;
    urma_jetty_cfg_t config = {.flag.bs.share_jfr = URMA_SHARE_JFR,
                               .jfs_cfg = {.depth = depth,
                                           .trans_mode = URMA_TM_RC,
                                           .priority = nic->priority,
                                           .max_sge = 1,
                                           .max_rsge = 1,
                                           .rnr_retry = URMA_TYPICAL_RNR_RETRY,
                                           .err_timeout = URMA_TYPICAL_ERR_TIMEOUT,
                                           .jfc = endpoint->completions},
                               .shared = {nic->receive_queue, nic->receive_completions}};
    urma_jetty_t *jetty = urma_create_jetty(nic->context, &config);
    if (!jetty)
        return fabric_fail(nic, MW_ERR_SYSTEM, "urma_create_jetty failed");
    endpoint->queues[endpoint->queue_count++].jetty = jetty;
    return ub_check(nic, ub_put_jetty(card, nic, jetty), "describing a jetty");
}

mw_status ub_create(mw_nic *base, const mw_endpoint_config *config, void **created, mw_card *ours)
{
    ub_nic *nic = ub_nic_of(base);
    ub_endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return fabric_fail(nic, MW_ERR_NO_MEMORY, "out of memory");
    *endpoint = (ub_endpoint){nic, config->owner};
    uint32_t depth = MW_MAX(config->depth, 1);
    urma_jfc_cfg_t completions = {.depth = config->queues * (depth + 1),
                                  .jfce = nic->wakeups,
                                  .user_ctx = (uintptr_t)endpoint};
    endpoint->completions = urma_create_jfc(nic->context, &completions);
    mw_status status = ub_check(nic, endpoint->completions, "urma_create_jfc");
    ours->size = 0;
    for (uint32_t i = 0; i < config->queues && status == MW_OK; i++)
        status = add_queue(endpoint, depth, ours);
    if (status == MW_OK)
        *created = endpoint;
    else
        ub_destroy(endpoint);
    return status;
}

mw_status ub_join(void *handle, const mw_card *theirs)
{
    ub_endpoint *endpoint = handle;
    size_t offset = 0;
    for (uint32_t i = 0; i < endpoint->queue_count; i++) {
        ub_queue *queue = &endpoint->queues[i];
        mw_status status = ub_import_jetty(endpoint->nic, theirs, &offset, &queue->peer);
        if (status != MW_OK)
            return status;
        urma_status_t bound = urma_bind_jetty(queue->jetty, queue->peer);
        if (bound != URMA_SUCCESS)
            return fabric_fail(endpoint->nic, MW_ERR_UNREACHABLE, "urma_bind_jetty gave %d", bound);
        queue->bound = true;
    }
    return MW_OK;
}

/* ---- Moving --------------------------------------------------------------------------------- */

const char *ub_post(void *handle, uint32_t queue, const mw_fabric_request *requests, uint32_t count,
                    void *tag)
{
    ub_queue *target = &((ub_endpoint *)handle)->queues[queue];
    urma_sge_t buffers[MW_MAX_CHAIN][2];
    urma_jfs_wr_t chain[MW_MAX_CHAIN];
    for (uint32_t i = 0; i < count; i++) {
        const mw_fabric_request *request = &requests[i];
        bool reads = request->op == MW_READ;
        buffers[i][0] =
            (urma_sge_t){request->local, request->length, mw_pointer(request->local_key)};
        buffers[i][1] =
            (urma_sge_t){request->remote, request->length, mw_pointer(request->remote_key)};
        chain[i] =
            (urma_jfs_wr_t){.opcode = reads ? URMA_OPC_READ : URMA_OPC_WRITE,
                            .flag.bs.complete_enable = request->signalled,
                            .tjetty = target->peer,
                            .user_ctx = (uintptr_t)tag,
                            .rw = {.src = {&buffers[i][reads], 1}, .dst = {&buffers[i][!reads], 1}},
                            .next = i + 1 < count ? &chain[i + 1] : NULL};
    }
    target->used = true;
    urma_jfs_wr_t *refused = NULL;
    return urma_post_jetty_send_wr(target->jetty, chain, &refused) == URMA_SUCCESS
               ? NULL
               : "urma_post_jetty_send_wr failed";
}

/* A marker's `user_ctx` is garbage, and no error's is used. */
static mw_fabric_completion completion_from(const urma_cr_t *record)
{
    switch (record->status) {
    case URMA_CR_SUCCESS:
        return (mw_fabric_completion){.tag = mw_pointer(record->user_ctx)};
    case URMA_CR_LOC_ACCESS_ERR:
        return (mw_fabric_completion){NULL, MW_FABRIC_BAD_KEY, "local access error"};
    case URMA_CR_REM_ACCESS_ABORT_ERR:
        return (mw_fabric_completion){NULL, MW_FABRIC_BAD_KEY, "remote access error"};
    case URMA_CR_ACK_TIMEOUT_ERR:
        return (mw_fabric_completion){NULL, MW_FABRIC_BROKEN, "no acknowledgement came"};
    case URMA_CR_LOC_LEN_ERR:
        return (mw_fabric_completion){NULL, MW_FABRIC_BROKEN,
                                      "too long; lower MOONWIRE_SLICE_SIZE"};
    default:
        return (mw_fabric_completion){NULL, MW_FABRIC_BROKEN, "a request failed or was flushed"};
    }
}

uint32_t ub_poll(void *handle, mw_fabric_completion *completions, uint32_t most)
{
    ub_endpoint *endpoint = handle;
    urma_cr_t records[MOST_COMPLETIONS];
    int count = urma_poll_jfc(endpoint->completions, (int)MW_MIN(most, MOST_COMPLETIONS), records);
    if (count < 0) {
        completions[0] = (mw_fabric_completion){NULL, MW_FABRIC_BROKEN, "urma_poll_jfc failed"};
        return 1;
    }
    for (int i = 0; i < count; i++) {
        completions[i] = completion_from(&records[i]);
        /* A jetty that failed by itself has no second marker to give. */
        for (uint32_t j = 0;
             records[i].status == URMA_CR_WR_FLUSH_ERR_DONE && j < endpoint->queue_count; j++)
            endpoint->queues[j].used &=
                endpoint->queues[j].jetty->jetty_id.id != records[i].local_id;
    }
    return (uint32_t)count;
}

bool ub_arm(void *handle)
{
    ub_endpoint *endpoint = handle;
    pthread_mutex_lock(&endpoint->nic->wakeup_lock);
    if (!endpoint->armed)
        endpoint->armed = urma_rearm_jfc(endpoint->completions, false) == URMA_SUCCESS;
    bool armed = endpoint->armed;
    pthread_mutex_unlock(&endpoint->nic->wakeup_lock);
    return armed;
}

size_t ub_take_wakeups(mw_nic *base, void **owners, size_t most)
{
    ub_nic *nic = ub_nic_of(base);
    urma_jfc_t *queues[MOST_COMPLETIONS];
    pthread_mutex_lock(&nic->wakeup_lock);
    int count = urma_wait_jfc(nic->wakeups, (uint32_t)MW_MIN(most, MOST_COMPLETIONS), 0, queues);
    for (int i = 0; i < count; i++) {
        ub_endpoint *endpoint = mw_pointer(queues[i]->jfc_cfg.user_ctx);
        urma_ack_jfc(&queues[i], &(uint32_t){1}, 1);
        endpoint->armed = false;
        owners[i] = endpoint->owner;
    }
    pthread_mutex_unlock(&nic->wakeup_lock);
    return (size_t)MW_MAX(count, 0);
}
