/* The target's HIXL servers. */
#include "base/error.h"
#include "base/socket.h"
#include "transport/ascend/ascend.h"
#include "transport/ascend/messages.h"

#include <stdio.h>
#include <unistd.h>

enum { BACKLOG = 1024 };

static unsigned well_known_port(const ascend_transport *self)
{
    return (unsigned)ascend_setting(self, "ascend_base_port") + self->npu.physical;
}

/* An NPU's servers need a port each on its NIC too, and their control ports already differ. */
unsigned ascend_nic_port(const ascend_transport *self, cann_protocol protocol)
{
    unsigned port = self->servers[protocol].port;
    return port == well_known_port(self) ? CANN_DEFAULT_NIC_PORT : port;
}

/* HIXL neither chooses a port nor tells a taken one from other failures. Gives 0 if it is taken. */
static uint16_t probe(mw_address address, unsigned port)
{
    mw_address_set_port(&address, (uint16_t)port);
    int fd = mw_socket_listen(&address, "system");
    if (fd < 0)
        return 0;
    mw_socket_close(fd);
    return mw_address_port(&address);
}

static const char *start_once(ascend_transport *self, void *argument)
{
    ascend_server *server = argument;
    cann_protocol protocol = (cann_protocol)(server - self->servers);
    unsigned wanted = protocol == self->first_protocol ? well_known_port(self) : server->port;
    uint16_t port = probe(self->control_address, wanted);
    if (port == 0 && (port = probe(self->control_address, 0)) == 0)
        return mw_errno_text(errno);
    server->port = port;

    char ip[MW_HOST_SIZE];
    char json[64];
    mw_address_host(&self->control_address, ip);
    snprintf(json, sizeof json, "{\"comm_resource_config.listen_port\": %u}",
             ascend_nic_port(self, protocol));
    cann_endpoint endpoint = ascend_endpoint(&self->npu, protocol);
    cann_server_spec spec = {&endpoint, ip, port, 1};
    cann_server handle = NULL;
    const char *failure =
        ASCEND_CALL(self, HixlCSServerCreate, &spec, &(cann_options){json}, &handle);
    if (failure)
        return failure;
    failure = ASCEND_CALL(self, HixlCSServerListen, handle, BACKLOG);
    if (!failure) {
        server->handle = handle;
        return NULL;
    }
    static _Thread_local char kept[320];
    mw_copy_text(kept, sizeof kept, failure);
    ascend_destroy(self, self->module->calls->HixlCSServerDestroy, handle);
    return kept;
}

/* ---- Ending --------------------------------------------------------------------------------- */

void ascend_server_cut(ascend_transport *self, cann_protocol protocol)
{
    ascend_server *server = &self->servers[protocol];
    if (!server->handle)
        return;
    /* First, so that they know why their batches fail. */
    ascend_visitors_tell(self, protocol, ASCEND_CUT);
    ascend_destroy(self, self->module->calls->HixlCSServerDestroy, server->handle);
    server->handle = NULL;
    server->recalled_until = 0;
    server->revision = 0;
    ascend_windows_free(&server->windows);
    ascend_windows_free(&server->writable);
    mw_bell_ring(&self->server_gone);
}

void ascend_server_settle(ascend_transport *self, cann_protocol protocol)
{
    int64_t until = self->servers[protocol].recalled_until;
    if (until != 0 && (mw_now() >= until || !ascend_visitors_hold(self, protocol)))
        ascend_server_cut(self, protocol);
}

static void recall(ascend_transport *self, cann_protocol protocol)
{
    if (self->servers[protocol].recalled_until == 0) {
        self->servers[protocol].recalled_until = mw_now() + ASCEND_GRACE;
        ascend_visitors_tell(self, protocol, ASCEND_RECALL);
    }
    ascend_server_settle(self, protocol);
}

static bool has_registered(const ascend_windows *windows, uint64_t start, uint64_t end)
{
    /* A region that the server has lies within one window. */
    const ascend_window *window = ascend_windows_find(windows, start);
    return window && window->fate == ASCEND_CARRIED && end <= window->end;
}

void ascend_servers_withdraw(ascend_transport *self, uint64_t start, uint64_t end)
{
    pthread_mutex_lock(&self->serving_lock);
    for (cann_protocol protocol = CANN_HCCS; protocol <= CANN_ROCE; protocol++) {
        if (has_registered(&self->servers[protocol].windows, start, end))
            recall(self, protocol);
    }
    pthread_mutex_unlock(&self->serving_lock);
}

static int64_t end_of_recalls(ascend_transport *self)
{
    pthread_mutex_lock(&self->serving_lock);
    int64_t until =
        MW_MAX(self->servers[CANN_HCCS].recalled_until, self->servers[CANN_ROCE].recalled_until);
    pthread_mutex_unlock(&self->serving_lock);
    return until;
}

static bool has_no_recalls(void *transport)
{
    return end_of_recalls(transport) == 0;
}

/* It is never busy: peers that have not let go in time are cut off, and connect again. */
mw_status ascend_fence(void *transport, int64_t deadline_ns)
{
    ascend_transport *self = transport;
    int64_t until = end_of_recalls(self);
    if (until == 0 ||
        mw_bell_await(&self->server_gone, has_no_recalls, self, MW_MIN(until, deadline_ns)))
        return MW_OK;
    pthread_mutex_lock(&self->serving_lock);
    for (cann_protocol protocol = CANN_HCCS; protocol <= CANN_ROCE; protocol++) {
        if (self->servers[protocol].recalled_until != 0)
            ascend_server_cut(self, protocol);
    }
    pthread_mutex_unlock(&self->serving_lock);
    return MW_OK;
}

/* ---- Memory --------------------------------------------------------------------------------- */

static const ascend_window *twin_in(const ascend_windows *windows, const ascend_window *window)
{
    const ascend_window *found = ascend_windows_find(windows, window->start);
    return found && found->start == window->start && found->end == window->end ? found : NULL;
}

/* A window cannot grow or go while its server lives. */
static bool keeps_all(const ascend_windows *wanted, const ascend_windows *present)
{
    for (size_t i = 0; i < present->count; i++) {
        const ascend_window *twin = twin_in(wanted, &present->all[i]);
        if (present->all[i].fate == ASCEND_CARRIED && (!twin || twin->fate != ASCEND_CARRIED))
            return false;
    }
    return true;
}

static void register_new(ascend_transport *self, ascend_server *server, ascend_windows *wanted)
{
    for (size_t i = 0; i < wanted->count; i++) {
        ascend_window *window = &wanted->all[i];
        const ascend_window *twin = twin_in(&server->windows, window);
        if (window->fate != ASCEND_CARRIED || (twin && twin->fate == ASCEND_CARRIED))
            continue;
        if (twin && twin->fate == ASCEND_REFUSED)
            window->fate = ASCEND_REFUSED;
        else
            ascend_register(self, self->module->calls->HixlCSServerRegMem, server->handle, window);
    }
}

/* Each lies within one of `all`, and shares its fate. */
static void judge_writable(ascend_windows *writable, const ascend_windows *all, size_t most)
{
    for (size_t i = 0; i < writable->count; i++) {
        const ascend_window *around = ascend_windows_find(all, writable->all[i].start);
        writable->all[i].fate =
            around && writable->all[i].end <= around->end ? around->fate : ASCEND_UNLISTED;
    }
    ascend_windows_judge(writable, CANN_ROCE, most);
}

static mw_status bring_up(ascend_transport *self, cann_protocol protocol,
                          const ascend_windows *wanted)
{
    ascend_server *server = &self->servers[protocol];
    if (!keeps_all(wanted, &server->windows))
        recall(self, protocol);
    if (server->recalled_until != 0)
        return MW_PENDING;
    const char *failure = server->handle ? NULL : ascend_insist(self, start_once, server);
    if (failure)
        return mw_fail(MW_ERR_DEVICE, "cannot serve %s on NPU %u: %s",
                       ascend_protocol_name(protocol), self->npu.physical, failure);
    return MW_OK;
}

static void swap(ascend_windows *one, ascend_windows *other)
{
    ascend_windows held = *one;
    *one = *other;
    *other = held;
}

mw_status ascend_server_prepare(ascend_transport *self, cann_protocol protocol)
{
    ascend_server *server = &self->servers[protocol];
    ascend_server_settle(self, protocol);
    uint64_t revision = self->revision;
    if (server->recalled_until != 0 || server->revision == revision)
        return server->recalled_until != 0 ? MW_PENDING : MW_OK;

    ascend_windows wanted = {0};
    ascend_windows writable = {0};
    size_t most = (size_t)ascend_setting(self, "ascend_max_regions");
    pthread_mutex_lock(&self->memory_lock);
    bool gathered =
        ascend_gather(self, MW_READ_ONLY, &wanted) && ascend_gather(self, MW_READ_WRITE, &writable);
    pthread_mutex_unlock(&self->memory_lock);
    ascend_windows_judge(&wanted, protocol, most);
    mw_status status =
        gathered ? bring_up(self, protocol, &wanted) : mw_fail_no_memory("a list of regions");
    if (status == MW_OK) {
        register_new(self, server, &wanted);
        judge_writable(&writable, &wanted, most);
        swap(&server->windows, &wanted);
        swap(&server->writable, &writable);
        server->revision = revision;
    }
    ascend_windows_free(&wanted);
    ascend_windows_free(&writable);
    return status;
}
