#include "engine/listener.h"

#include "base/error.h"
#include "base/random.h"
#include "base/socket.h"
#include "engine/channel.h"
#include "engine/core.h"

#include <stdlib.h>

enum { ACCEPTS_PER_EVENT = 32, FIRST_UNPRIVILEGED_PORT = 1024 };

typedef struct stranger {
    mw_list node;
    mw_core *core;
    mw_channel *channel;
    mw_address address;
    int64_t accepted_at;
} stranger;

static mw_core *core_of(mw_listener *listener)
{
    return mw_container_of(listener, mw_core, listener);
}

static stranger *pop_oldest(mw_listener *listener)
{
    return mw_container_of(mw_list_pop(&listener->strangers), stranger, node);
}

static void forget(stranger *caller)
{
    mw_list_remove(&caller->node);
    caller->core->listener.stranger_count--;
    free(caller);
}

static void turn_away(stranger *caller, const char *cause)
{
    char host[MW_HOST_SIZE];
    mw_address_host(&caller->address, host);
    mw_core_log(caller->core, MW_LOG_INFO, "dropped a connection from %s: %s", host, cause);
    mw_channel_close(caller->channel);
    forget(caller);
}

static void on_greeting(mw_channel *channel, const mw_message *message)
{
    stranger *caller = channel->owner;
    mw_status status = mw_fail(MW_ERR_PROTOCOL, "its first message is not a greeting");
    if (message->type == MW_MESSAGE_HELLO)
        status = mw_guests_welcome(caller->core, channel, message);
    else if (message->type == MW_MESSAGE_JOIN)
        status = mw_guests_join(caller->core, channel, message);
    if (status == MW_OK) {
        forget(caller);
        return;
    }
    mw_message refusal = {.type = MW_MESSAGE_REFUSAL, .status = status};
    mw_copy_text(refusal.text, sizeof refusal.text, mw_last_error());
    mw_channel_send(channel, &refusal);
    turn_away(caller, refusal.text);
}

static void on_broken(mw_channel *channel, mw_status status, const char *cause)
{
    (void)status;
    turn_away(channel->owner, cause);
}

static void receive(mw_core *core, int fd, const mw_address *address)
{
    static const mw_channel_handler handler = {
        .message = on_greeting, .broken = on_broken, .max_body_bytes = MW_MAX_FIELD_BYTES};
    mw_listener *listener = &core->listener;
    if (listener->stranger_count == MW_MAX_STRANGERS)
        turn_away(pop_oldest(listener), "too many connections have yet to greet us");
    stranger *caller = malloc(sizeof *caller);
    if (!caller) {
        mw_socket_close(fd);
        return;
    }
    *caller = (stranger){.core = core, .address = *address, .accepted_at = mw_now()};
    if (mw_channel_open(core->control, fd, &handler, caller, &caller->channel) != MW_OK) {
        free(caller);
        return;
    }
    mw_list_append(&listener->strangers, &caller->node);
    listener->stranger_count++;
}

/* The listening socket stays readable, so rest until the next tick instead of spinning. */
static void starve(mw_core *core, int error)
{
    mw_listener *listener = &core->listener;
    if (!listener->starved)
        mw_core_log(core, MW_LOG_WARNING, "cannot accept connections: %s", mw_errno_text(error));
    listener->starved = true;
    mw_loop_rewatch(core->control, &listener->watch, 0);
}

static void on_connection(mw_watch *watch, uint32_t events)
{
    (void)events;
    mw_core *core = core_of(mw_container_of(watch, mw_listener, watch));
    mw_ticker_start(core->control, &core->listener.ticker);
    for (int i = 0; i < ACCEPTS_PER_EVENT; i++) {
        mw_address address;
        int fd = mw_socket_accept(watch->fd, core->settings.tcp_congestion, &address);
        if (fd < 0) {
            if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS)
                starve(core, errno);
            return;
        }
        core->listener.starved = false;
        receive(core, fd, &address);
    }
}

static void on_tick(mw_ticker *ticker, int64_t now)
{
    mw_listener *listener = mw_container_of(ticker, mw_listener, ticker);
    mw_core *core = core_of(listener);
    mw_loop_rewatch(core->control, &listener->watch, EPOLLIN);
    int64_t cutoff = now - core->settings.connect_timeout;
    mw_list_for_each (node, &listener->strangers) {
        stranger *caller = mw_container_of(node, stranger, node);
        if (MW_MAX(caller->accepted_at, mw_loop_resumed_at(core->control)) > cutoff)
            break;
        turn_away(caller, "it did not greet us in time");
    }
    if (listener->stranger_count == 0)
        mw_ticker_stop(ticker);
}

void mw_listener_init(mw_listener *listener)
{
    listener->watch = (mw_watch){.ready = on_connection, .fd = -1};
    mw_ticker_init(&listener->ticker, on_tick);
    mw_list_init(&listener->strangers);
}

static mw_status bind_failure(const char *name, int error)
{
    const char *remedy = "";
    if (error == EADDRINUSE)
        remedy = "; choose another port, or none to have one chosen between min_port and max_port";
    else if (error == EADDRNOTAVAIL)
        remedy = "; name one of this machine's addresses, or 0.0.0.0";
    bool resources = error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS;
    return mw_fail(resources ? MW_ERR_SYSTEM : MW_ERR_ADDRESS, "cannot listen on %s: %s%s", name,
                   mw_errno_text(error), remedy);
}

/* From a random start, so that engines that come up together do not queue for the same ports. */
static int listen_within_range(const mw_settings *settings, mw_address *address)
{
    const char *congestion = settings->tcp_congestion;
    if (mw_address_port(address) != 0 || (settings->min_port == 0 && settings->max_port == 0))
        return mw_socket_listen(address, congestion);
    int64_t first = settings->min_port ? settings->min_port : FIRST_UNPRIVILEGED_PORT;
    int64_t count = (settings->max_port ? settings->max_port : UINT16_MAX) - first + 1;
    int64_t start = (uint16_t)mw_random_id();
    int fd = -1;
    errno = EADDRINUSE;
    for (int64_t i = 0; i < count && fd < 0 && errno == EADDRINUSE; i++) {
        mw_address_set_port(address, (uint16_t)(first + (start + i) % count));
        fd = mw_socket_listen(address, congestion);
    }
    return fd;
}

/* Binds the first address that this machine has. A taken port is final: were we to move on to
 * the host's next address, peers would reach the other program. */
static mw_status bind_first(mw_core *core, const char *name, mw_addresses *addresses,
                            mw_address *bound, int *fd)
{
    int error = EADDRNOTAVAIL;
    for (unsigned i = 0; i < addresses->count && error != EADDRINUSE; i++) {
        *bound = addresses->items[i];
        *fd = listen_within_range(&core->settings, bound);
        if (*fd >= 0)
            return MW_OK;
        error = errno;
    }
    return bind_failure(name, error);
}

static mw_status choose_name(mw_core *core, mw_endpoint *endpoint, const mw_address *bound)
{
    if (mw_address_is_wildcard(bound)) {
        const char *given = core->settings.advertise_host;
        if (!*given)
            mw_reachable_host(bound->any.sa_family, endpoint->host);
        else if (mw_endpoint_parse(given, false, endpoint) != MW_OK || endpoint->port != 0)
            return mw_fail(MW_ERR_INVALID, "advertise_host=%s: expected a host, with no port",
                           given);
    }
    core->port = endpoint->port = mw_address_port(bound);
    mw_endpoint_format(endpoint, core->name);
    return MW_OK;
}

mw_status mw_listener_open(mw_core *core, const char *name)
{
    mw_endpoint endpoint;
    mw_addresses addresses;
    mw_address bound;
    int fd = -1;
    mw_status status = mw_endpoint_parse(name, false, &endpoint);
    if (status == MW_OK)
        status = mw_resolve(&endpoint, &addresses);
    if (status == MW_OK)
        status = bind_first(core, name, &addresses, &bound, &fd);
    if (status != MW_OK)
        return status;
    status = choose_name(core, &endpoint, &bound);
    if (status == MW_OK)
        status = mw_loop_watch(core->control, &core->listener.watch, fd, EPOLLIN);
    if (status != MW_OK)
        mw_socket_close(fd);
    return status;
}

void mw_listener_close(mw_core *core)
{
    mw_listener *listener = &core->listener;
    int fd = listener->watch.fd;
    mw_loop_unwatch(core->control, &listener->watch);
    mw_socket_close(fd);
    mw_ticker_stop(&listener->ticker);
    mw_list_for_each (node, &listener->strangers)
        turn_away(mw_container_of(node, stranger, node), "the engine is being destroyed");
}
