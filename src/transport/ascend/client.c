#include "transport/ascend/client.h"

#include "base/error.h"

#include <stdlib.h>

static ascend_client *client_at(mw_list *node)
{
    return mw_container_of(node, ascend_client, node);
}

static void destroy(ascend_client *client)
{
    ascend_transport *self = client->owner;
    if (client->handle)
        ascend_destroy(self, self->module->calls->HixlCSClientDestroy, client->handle);
    pthread_mutex_lock(&self->memory_lock);
    mw_list_remove(&client->node);
    pthread_mutex_unlock(&self->memory_lock);
    mw_bell_ring(&self->client_gone);
    ascend_windows_free(&client->local);
    ascend_windows_free(&client->offer.readable);
    ascend_windows_free(&client->offer.writable);
    free(client);
}

void ascend_client_drop(ascend_client *client)
{
    ascend_transport *self = client->owner;
    pthread_mutex_lock(&self->memory_lock);
    client->news = NULL;
    bool settled = client->settled;
    pthread_mutex_unlock(&self->memory_lock);
    if (settled)
        destroy(client);
}

/* ---- Connecting ----------------------------------------------------------------------------- */

static const char *create_and_connect(ascend_client *client)
{
    ascend_transport *self = client->owner;
    const ascend_offer *offer = &client->offer;
    cann_endpoint ours = ascend_endpoint(&self->npu, offer->protocol);
    cann_endpoint theirs = ascend_endpoint(&offer->npu, offer->protocol);
    cann_client_spec spec = {&ours,
                             &theirs,
                             offer->control_ip,
                             offer->port,
                             (uint8_t)ascend_setting(self, "ascend_traffic_class"),
                             (uint8_t)ascend_setting(self, "ascend_service_level")};
    cann_client handle = NULL;
    const char *failure = ASCEND_CALL(self, HixlCSClientCreate, &spec, &(cann_options){0}, &handle);
    if (failure)
        return failure;
    client->handle = handle;
    for (size_t i = 0; i < client->local.count; i++)
        ascend_register(self, self->module->calls->HixlCSClientRegMem, handle,
                        &client->local.all[i]);
    int64_t timeout_ms = ascend_setting(self, "ascend_connect_timeout") / MW_MILLISECOND;
    return ASCEND_CALL(self, HixlCSClientConnect, handle, (uint32_t)timeout_ms);
}

/* Only once: its link tries again, with a fresh offer. */
static void connect_client(void *argument)
{
    ascend_client *client = argument;
    ascend_transport *self = client->owner;
    cann_context previous;
    const char *failure = self->module->enter(self->device, &previous);
    if (!failure)
        failure = self->host->is_closing(self->core) ? "the engine was destroyed"
                                                     : create_and_connect(client);
    mw_copy_text(client->failure, sizeof client->failure, failure ? failure : "");
    self->module->leave(previous);

    pthread_mutex_lock(&self->memory_lock);
    bool dropped = !client->news;
    if (!dropped) {
        client->settled = true;
        mw_loop_post(self->links_loop, client->news);
    }
    pthread_mutex_unlock(&self->memory_lock);
    if (dropped)
        destroy(client);
}

bool ascend_gather_local(ascend_transport *self, cann_protocol protocol, ascend_windows *windows)
{
    bool gathered = ascend_gather(self, MW_LOCAL_ONLY, windows);
    ascend_windows_judge(windows, protocol, (size_t)ascend_setting(self, "ascend_max_regions"));
    return gathered;
}

/* Under one lock, so that an eviction finds either the client or no memory in it. */
static bool enlist(ascend_client *client)
{
    ascend_transport *self = client->owner;
    ascend_windows all = {0};
    pthread_mutex_lock(&self->memory_lock);
    bool listed = ascend_gather_local(self, client->offer.protocol, &all) &&
                  ascend_windows_add_carried(&client->local, &all);
    mw_list_append(&self->clients, &client->node);
    pthread_mutex_unlock(&self->memory_lock);
    ascend_windows_free(&all);
    return listed;
}

mw_status ascend_client_start(ascend_transport *self, const ascend_offer *offer, mw_task *news,
                              ascend_client **started)
{
    ascend_client *client = malloc(sizeof *client);
    if (!client)
        return mw_fail_no_memory("a connection");
    *client = (ascend_client){.owner = self, .offer = *offer, .news = news};
    client->offer.readable = client->offer.writable = (ascend_windows){0};
    bool filled = enlist(client) &&
                  ascend_windows_add_carried(&client->offer.readable, &offer->readable) &&
                  ascend_windows_add_carried(&client->offer.writable, &offer->writable);
    mw_status status = filled ? self->host->offload(self->core, connect_client, client)
                              : mw_fail_no_memory("a list of regions");
    if (status == MW_OK)
        *started = client;
    else
        destroy(client);
    return status;
}

/* ---- Evicting ------------------------------------------------------------------------------- */

typedef struct eviction {
    ascend_transport *owner;
    uint64_t start, end;
} eviction;

static bool is_done(void *argument)
{
    const eviction *order = argument;
    bool done = true;
    pthread_mutex_lock(&order->owner->memory_lock);
    mw_list_for_each (node, &order->owner->clients) {
        const ascend_client *client = client_at(node);
        done &= !client->evicted_by ||
                !ascend_windows_overlap(&client->local, order->start, order->end);
    }
    pthread_mutex_unlock(&order->owner->memory_lock);
    return done;
}

void ascend_clients_evict(ascend_transport *self, uint64_t start, uint64_t end)
{
    pthread_mutex_lock(&self->memory_lock);
    mw_list_for_each (node, &self->clients) {
        ascend_client *client = client_at(node);
        if (client->evicted_by || !ascend_windows_overlap(&client->local, start, end))
            continue;
        client->evicted_by = mw_now() + ASCEND_GRACE;
        if (client->news)
            mw_loop_post(self->links_loop, client->news);
    }
    pthread_mutex_unlock(&self->memory_lock);
    mw_bell_await(&self->client_gone, is_done, &(eviction){self, start, end}, MW_NEVER);
}
