/* The devices, their contexts and the events of their ports. */
#include "parts.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { DEFAULT_DEVICES = 4, NOTHING_LIMIT = 64 << 10 };

typedef struct context {
    urma_context_t api;
    mw_list node;
    unsigned device;
    unsigned changes_reported;
    unsigned unacknowledged;
} context;

bool moves_nothing;

static mw_list contexts = {&contexts, &contexts};

unsigned device_count(void)
{
    const char *setting = getenv("SIM_UB_DEVICES");
    if (!setting || !*setting)
        return DEFAULT_DEVICES;
    char *end;
    unsigned long count = strtoul(setting, &end, 10);
    if (*end || count > MAX_DEVICES)
        misuse("SIM_UB_DEVICES must be from 0 to %d", MAX_DEVICES);
    return (unsigned)count;
}

unsigned device_named(const char *name)
{
    unsigned device;
    if (sscanf(name, DEVICE_NAME_FORMAT, &device) != 1 || device >= MAX_DEVICES)
        misuse("no device is named %s", name);
    return device;
}

urma_eid_t device_eid(unsigned device)
{
    return (urma_eid_t){.raw = {0xfd, 0x00, 'u', 'b', [URMA_EID_SIZE - 1] = (uint8_t)(device + 1)}};
}

unsigned device_with_eid(urma_eid_t eid)
{
    unsigned device = eid.raw[URMA_EID_SIZE - 1] - 1U;
    urma_eid_t expected = device_eid(device);
    bool known = device < MAX_DEVICES && memcmp(eid.raw, expected.raw, URMA_EID_SIZE) == 0;
    return known ? device : MAX_DEVICES;
}

unsigned device_of(const urma_context_t *ctx)
{
    return ((const context *)ctx)->device;
}

urma_device_cap_t device_capabilities(void)
{
    urma_device_cap_t cap = {
        .max_jfc = 65536,
        .max_jfr = 65536,
        .max_jetty = 65536,
        .max_eid_cnt = EID_INDEX + 1,
        .max_jfc_depth = 65536,
        .max_jfs_depth = 8192,
        .max_jfr_depth = 32768,
        .max_jfs_sge = MAX_PIECES,
        .max_jfs_rsge = 1,
        .max_jfr_sge = MAX_PIECES,
        .max_msg_size = NOTHING_LIMIT,
        .max_read_size = moves_nothing ? NOTHING_LIMIT : MAX_READ,
        .max_write_size = moves_nothing ? NOTHING_LIMIT : MAX_WRITE,
        .trans_mode = URMA_TM_RC,
    };
#ifdef URMA_MAX_PRIORITY_CNT
    for (unsigned priority = 0; priority < URMA_MAX_PRIORITY_CNT; priority++) {
        bool compact = priority >= URMA_MAX_PRIORITY_CNT / 2;
        cap.priority_info[priority].SL = priority;
        cap.priority_info[priority].tp_type.bs.rtp = !compact;
        cap.priority_info[priority].tp_type.bs.ctp = compact;
    }
#endif
    return cap;
}

urma_port_state_t device_port_state(unsigned device)
{
    HOLD_LOCK();
    if (!this_process)
        misuse("a device must not be used after urma_uninit");
    return fabric->ports[device].state_changes % 2 ? URMA_PORT_DOWN : URMA_PORT_ACTIVE;
}

urma_status_t sim_init(void)
{
    HOLD_LOCK();
    if (this_process)
        return URMA_EEXIST;
    if (fault_strikes("urma_init") || !fabric_attach())
        return URMA_FAIL;
    const char *mode = getenv("SIM_UB_MODE");
    moves_nothing = mode && strcmp(mode, "nothing") == 0;
    if (!engine_start()) {
        fabric_detach();
        return URMA_FAIL;
    }
    count_live_objects(1);
    return URMA_SUCCESS;
}

urma_status_t sim_uninit(void)
{
    HOLD_LOCK();
    if (!this_process)
        return URMA_SUCCESS;
    if (!mw_list_empty(&contexts))
        misuse("every context must be deleted before urma_uninit");
    if (fault_strikes("urma_uninit"))
        return URMA_FAIL;
    engine_stop();
    fabric_detach();
    objects_purge();
    count_live_objects(-1);
    return URMA_SUCCESS;
}

urma_context_t *sim_create_context(urma_device_t *dev, uint32_t eid_index)
{
    HOLD_LOCK();
    if (!this_process)
        misuse("a device must not be used after urma_uninit");
    if (eid_index != EID_INDEX || fault_strikes("urma_create_context"))
        return refuse(EIO);
    int fd = eventfd(0, EFD_CLOEXEC);
    if (fd < 0)
        return NULL;
    context *self = object_create(CONTEXT, sizeof *self, NULL);
    self->device = device_named(dev->name);
    self->changes_reported = fabric->ports[self->device].state_changes;
    self->api = (urma_context_t){.dev = dev,
                                 .async_fd = fd,
                                 .eid = device_eid(self->device),
                                 .eid_index = eid_index,
                                 .uasid = this_process};
    mw_list_append(&contexts, &self->node);
    return &self->api;
}

urma_status_t sim_delete_context(urma_context_t *ctx)
{
    HOLD_LOCK();
    context *self = object_check(ctx, CONTEXT);
    if (object_in_use(self))
        return URMA_EAGAIN;
    if (self->unacknowledged > 0)
        misuse("a context's events must be acknowledged before it is deleted");
    if (fault_strikes("urma_delete_context"))
        return URMA_FAIL;
    close(ctx->async_fd);
    mw_list_remove(&self->node);
    object_destroy(self);
    return URMA_SUCCESS;
}

static bool has_port_event(const context *self)
{
    return self->changes_reported != fabric->ports[self->device].state_changes;
}

void contexts_raise_port_events(void)
{
    mw_list_for_each (node, &contexts) {
        const context *self = mw_container_of(node, context, node);
        if (has_port_event(self))
            doorbell_ring(self->api.async_fd);
    }
}

urma_status_t sim_get_async_event(urma_context_t *ctx, urma_async_event_t *event)
{
    HOLD_LOCK();
    context *self = object_check(ctx, CONTEXT);
    while (!has_port_event(self)) {
        if (!doorbell_wait(ctx->async_fd, fcntl(ctx->async_fd, F_GETFL) & O_NONBLOCK ? 0 : -1)) {
            errno = EAGAIN;
            return URMA_FAIL;
        }
    }
    if (fault_strikes("urma_get_async_event"))
        return URMA_FAIL;
    bool down = ++self->changes_reported % 2;
    *event = (urma_async_event_t){
        .urma_ctx = ctx, .event_type = down ? URMA_EVENT_PORT_DOWN : URMA_EVENT_PORT_ACTIVE};
    self->unacknowledged++;
    if (!has_port_event(self))
        doorbell_clear(ctx->async_fd);
    return URMA_SUCCESS;
}

void sim_ack_async_event(urma_async_event_t *event)
{
    HOLD_LOCK();
    context *self = object_check(event->urma_ctx, CONTEXT);
    if (self->unacknowledged-- == 0)
        misuse("an event must be acknowledged only once");
}
