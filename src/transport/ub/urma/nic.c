/* Opening a device, and following its state. */
#include "transport/ub/urma/ub.h"

#include <moonwire/store.h>

#include <stdio.h>
#include <stdlib.h>

enum { UB_ADDRESS_KIND = 1, QUERY_ATTEMPTS = 2 };

static void ub_close(mw_nic *base)
{
    ub_nic *nic = ub_nic_of(base);
    if (nic->receive_queue)
        ub_insist(urma_delete_jfr(nic->receive_queue));
    if (nic->receive_completions)
        ub_insist(urma_delete_jfc(nic->receive_completions));
    if (nic->wakeups)
        ub_insist(urma_delete_jfce(nic->wakeups));
    if (nic->context)
        ub_insist(urma_delete_context(nic->context));
    if (nic->holds_library)
        ub_library_release();
    pthread_mutex_destroy(&nic->wakeup_lock);
    free(nic);
}

/* ---- Opening -------------------------------------------------------------------------------- */

static mw_status find_device(ub_nic *nic)
{
    const char *obstacle = ub_library_acquire();
    if (obstacle)
        return fabric_fail(nic, MW_ERR_UNSUPPORTED, "%s", obstacle);
    nic->holds_library = true;
    int count = 0;
    urma_device_t **devices = urma_get_device_list(&count);
    for (int i = 0; devices && i < count; i++) {
        if (strcmp(devices[i]->name, nic->base.name) == 0)
            nic->device = devices[i];
    }
    if (devices)
        urma_free_device_list(devices);
    snprintf(nic->base.sysfs_path, sizeof nic->base.sysfs_path, "class/ubcore/%s/device",
             nic->base.name);
    return nic->device ? MW_OK
                       : fabric_fail(nic, MW_ERR_NOT_FOUND,
                                     "there is no such device; `moonwire info` lists them");
}

/* The one with that index, which is not its place in the list; or, for -1, the first. */
static bool find_eid(const ub_nic *nic, int64_t index, urma_eid_info_t *found)
{
    uint32_t count = 0;
    urma_eid_info_t *eids = urma_get_eid_list(nic->device, &count);
    if (!eids)
        return false;
    uint32_t at = 0;
    while (at < count && index >= 0 && eids[at].eid_index != index)
        at++;
    if (at < count)
        *found = eids[at];
    urma_free_eid_list(eids);
    return at < count;
}

/* Priorities belong to a kind of transport, in the releases that say so. */
static uint8_t priority_for(urma_tp_type_t transport, const urma_device_cap_t *limits)
{
#ifdef URMA_MAX_PRIORITY_CNT
    for (uint8_t priority = 0; priority < URMA_MAX_PRIORITY_CNT; priority++) {
        if (transport == URMA_CTP ? limits->priority_info[priority].tp_type.bs.ctp
                                  : limits->priority_info[priority].tp_type.bs.rtp)
            return priority;
    }
#endif
    (void)transport, (void)limits;
    return URMA_MAX_PRIORITY;
}

static uint64_t least_given(uint64_t a, uint64_t b)
{
    return MW_MIN(a != 0 ? a : UINT32_MAX, b != 0 ? b : UINT32_MAX);
}

static mw_status learn_limits(ub_nic *nic)
{
    const char *transport = nic->base.host->text_setting(nic->base.host->core, "ub_transport");
    if (strcmp(transport, "rtp") != 0 && strcmp(transport, "ctp") != 0)
        return fabric_fail(nic, MW_ERR_INVALID, "ub_transport=%.16s: expected rtp or ctp",
                           transport);
    nic->transport = strcmp(transport, "ctp") == 0 ? URMA_CTP : URMA_RTP;
    urma_device_attr_t attributes = {0};
    if (urma_query_device(nic->device, &attributes) != URMA_SUCCESS)
        return fabric_fail(nic, MW_ERR_SYSTEM, "urma_query_device failed");
    if (!find_eid(nic, fabric_setting(&nic->base, "ub_eid_index"), &nic->eid))
        return fabric_fail(nic, MW_ERR_NOT_FOUND, "it has no EID, or not the one asked for");
    const urma_device_cap_t *limits = &attributes.dev_cap;
    int64_t priority = fabric_setting(&nic->base, "ub_priority");
    nic->priority = priority >= 0 ? (uint8_t)priority : priority_for(nic->transport, limits);
    nic->base.max_read = least_given(limits->max_msg_size, limits->max_read_size);
    nic->base.max_write = least_given(limits->max_msg_size, limits->max_write_size);
    nic->base.max_region = UINT64_MAX;
    /* Nothing guards a completion queue, so it has a place for every request and flush marker. */
    nic->base.max_depth =
        MW_MIN(limits->max_jfs_depth, MW_MAX(limits->max_jfc_depth / MW_MAX_QUEUES, 2) - 1);
    return MW_OK;
}

static mw_status furnish(ub_nic *nic)
{
    nic->context = urma_create_context(nic->device, nic->eid.eid_index);
    if (!nic->context)
        return fabric_fail(nic, MW_ERR_SYSTEM, "urma_create_context failed");
    nic->wakeups = urma_create_jfce(nic->context);
    if (!nic->wakeups)
        return fabric_fail(nic, MW_ERR_SYSTEM, "urma_create_jfce failed");
    nic->base.event_fd = fabric_without_blocking(nic->context->async_fd);
    nic->base.wakeup_fd = fabric_without_blocking(nic->wakeups->fd);
    nic->receive_completions = urma_create_jfc(nic->context, &(urma_jfc_cfg_t){.depth = 2});
    if (!nic->receive_completions)
        return fabric_fail(nic, MW_ERR_SYSTEM, "urma_create_jfc failed");
    nic->token.token = (uint32_t)nic->base.host->random();
    urma_jfr_cfg_t queue = {.depth = 1,
                            .flag.bs.token_policy = URMA_TOKEN_PLAIN_TEXT,
                            .trans_mode = URMA_TM_RC,
                            .max_sge = 1,
                            .min_rnr_timer = URMA_TYPICAL_MIN_RNR_TIMER,
                            .jfc = nic->receive_completions,
                            .token_value = nic->token};
    nic->receive_queue = urma_create_jfr(nic->context, &queue);
    return ub_check(nic, nic->receive_queue, "urma_create_jfr");
}

static mw_status ub_open(const mw_fabric_host *host, const char *name, mw_nic **opened)
{
    ub_nic *nic = calloc(1, sizeof *nic);
    if (!nic) {
        host->explain("out of memory");
        return MW_ERR_NO_MEMORY;
    }
    nic->base.host = host;
    mw_copy_text(nic->base.name, sizeof nic->base.name, name);
    pthread_mutex_init(&nic->wakeup_lock, NULL);
    mw_status status = find_device(nic);
    if (status == MW_OK)
        status = learn_limits(nic);
    if (status == MW_OK)
        status = furnish(nic);
    if (status == MW_OK)
        *opened = &nic->base;
    else
        ub_close(&nic->base);
    return status;
}

/* ---- Its state ------------------------------------------------------------------------------ */

static uint64_t port_rate(const urma_port_attr_t *port)
{
    static const unsigned mbit[] = {10,    100,   1000,  2500,   5000,   10000,  14000,
                                    25000, 40000, 50000, 100000, 200000, 400000, 800000};
    return port->active_speed < MW_COUNT_OF(mbit) ? UINT64_C(125000) * mbit[port->active_speed] : 0;
}

static bool try_query(const ub_nic *nic, mw_nic_state *state)
{
    urma_device_attr_t attributes = {0};
    urma_eid_info_t eid;
    if (urma_query_device(nic->device, &attributes) != URMA_SUCCESS ||
        !find_eid(nic, nic->eid.eid_index, &eid))
        return false;
    bool active = attributes.port_cnt == 0; /* as bonded devices report */
    for (size_t i = 0; i < MW_MIN(attributes.port_cnt, MW_COUNT_OF(attributes.port_attr)); i++) {
        const urma_port_attr_t *port = &attributes.port_attr[i];
        if (port->state == URMA_PORT_ACTIVE || port->state == URMA_PORT_ACTIVE_DEFER) {
            active = true;
            state->rate += port_rate(port);
        }
    }
    /* The context is tied to the EID that it was made with. */
    state->address_count = active && memcmp(eid.eid.raw, nic->eid.eid.raw, URMA_EID_SIZE) == 0;
    state->addresses[0].kind = UB_ADDRESS_KIND;
    memcpy(state->addresses[0].bytes, nic->eid.eid.raw, URMA_EID_SIZE);
    return true;
}

static void ub_query(mw_nic *base, mw_nic_state *state)
{
    const ub_nic *nic = ub_nic_of(base);
    *state = (mw_nic_state){0};
    for (int attempt = 0; attempt < QUERY_ATTEMPTS && !nic->resetting && !nic->dead; attempt++) {
        if (try_query(nic, state))
            return;
    }
}

/* Events about one jetty need no action: its initiator learns of them by completions. */
static bool ub_take_events(mw_nic *base)
{
    ub_nic *nic = ub_nic_of(base);
    bool changed = false;
    urma_async_event_t event;
    while (urma_get_async_event(nic->context, &event) == URMA_SUCCESS) {
        urma_async_event_type_t type = event.event_type;
        urma_ack_async_event(&event);
        nic->dead |= type == URMA_EVENT_DEV_FATAL;
        if (type == URMA_EVENT_ELR_ERR || type == URMA_EVENT_ELR_DONE)
            nic->resetting = type == URMA_EVENT_ELR_ERR;
        changed |= type == URMA_EVENT_PORT_ACTIVE || type == URMA_EVENT_PORT_DOWN ||
                   type == URMA_EVENT_EID_CHANGE || type == URMA_EVENT_ELR_DONE || nic->dead ||
                   nic->resetting;
    }
    return changed;
}

const mw_fabric_ops mw_module = {
    .size = sizeof(mw_fabric_ops),
    .version = MW_MODULE_VERSION,
    .obstacle = ub_obstacle,
    .list = ub_list,
    .open = ub_open,
    .close = ub_close,
    .query = ub_query,
    .take_events = ub_take_events,
    .take_wakeups = ub_take_wakeups,
    .add_region = ub_add_region,
    .remove_region = ub_remove_region,
    .import_key = ub_import_key,
    .forget_key = ub_forget_key,
    .create = ub_create,
    .join = ub_join,
    .destroy = ub_destroy,
    .post = ub_post,
    .poll = ub_poll,
    .arm = ub_arm,
};
