#include "engine/dialer.h"

#include "base/error.h"
#include "base/socket.h"
#include "engine/core.h"
#include "engine/errands.h"
#include "engine/queue.h"
#include "engine/routing.h"
#include "engine/session.h"

#include <stdlib.h>

/* A look-up cannot be cancelled, so it may outlive both the attempt and the peer. */
typedef struct mw_lookup {
    mw_task done;
    mw_loop *control;
    mw_peer_state *peer; /* the control thread's; NULL once the peer has gone */
    mw_endpoint endpoint;
    mw_addresses addresses;
    mw_status status;
    char error[MW_CAUSE_SIZE];
} mw_lookup;

static mw_recovery recovery_from(mw_status status)
{
    return status == MW_ERR_UNREACHABLE ? MW_RECOVER_LIMITED : MW_RECOVER_NEVER;
}

static mw_status dial(mw_peer_state *peer, const mw_channel_handler *handler,
                      const mw_message *greeting, mw_channel **channel)
{
    const mw_session *session = &peer->session;
    int fd = mw_socket_connect(&session->addresses.items[session->address_index],
                               peer->core->settings.tcp_congestion);
    if (fd < 0)
        return mw_fail(errno == EMFILE || errno == ENFILE ? MW_ERR_SYSTEM : MW_ERR_UNREACHABLE,
                       "%s", mw_errno_text(errno));
    mw_status status = mw_channel_open(peer->core->control, fd, handler, peer, channel);
    if (status == MW_OK)
        mw_channel_send(*channel, greeting);
    return status;
}

/* For the answer to a greeting. Returns true if it is the expected one. */
static bool accepted(mw_peer_state *peer, const mw_message *answer, mw_message_type expected)
{
    if (answer->type == MW_MESSAGE_REFUSAL)
        mw_session_fail(peer, (mw_status)answer->status, recovery_from((mw_status)answer->status),
                        "%s", answer->text);
    else if (answer->type != expected)
        mw_session_fail(peer, MW_ERR_PROTOCOL, MW_RECOVER_NEVER, "it sent a message out of turn");
    return answer->type == expected;
}

/* ---- The control connection ----------------------------------------------------------------- */

static void on_answer(mw_channel *channel, const mw_message *message)
{
    if (accepted(channel->owner, message, MW_MESSAGE_ANSWER))
        mw_errands_answer(channel->owner, message);
}

static void on_lost(mw_channel *channel, mw_status status, const char *cause)
{
    mw_session_fail(channel->owner, status, recovery_from(status), "%s", cause);
}

static void on_welcome(mw_channel *channel, const mw_message *message)
{
    static const mw_channel_handler connected = {
        .message = on_answer, .broken = on_lost, .max_body_bytes = MW_MAX_BODY_BYTES};
    if (!accepted(channel->owner, message, MW_MESSAGE_WELCOME))
        return;
    channel->handler = &connected;
    mw_session *session = &((mw_peer_state *)channel->owner)->session;
    session->attempt_deadline = session->connect_deadline;
    mw_session_welcomed(channel->owner, message);
}

static void attempt_failed(mw_peer_state *peer, mw_status status, const char *cause);

static void on_no_welcome(mw_channel *channel, mw_status status, const char *cause)
{
    attempt_failed(channel->owner, status, cause);
}

static void try_address(mw_peer_state *peer)
{
    static const mw_channel_handler greeting = {
        .message = on_welcome, .broken = on_no_welcome, .max_body_bytes = MW_MAX_FIELD_BYTES};
    mw_session *session = &peer->session;
    mw_message hello = {
        .type = MW_MESSAGE_HELLO,
        .flags = atomic_load(&peer->opens_in_progress) > 0 ? MW_HELLO_REOPENING : 0,
        .features = MW_WIRE_FEATURES,
        .incarnation = peer->core->incarnation,
        .opened_as = mw_hash_text(peer->name),
        .ticket = session->ticket,
        .epoch = session->epoch = ++peer->core->last_epoch,
    };
    mw_copy_text(hello.text, sizeof hello.text, peer->core->name);

    /* An address that swallows packets must leave time for the host's others. */
    session->greeted_at = mw_now();
    unsigned addresses_left = session->addresses.count - session->address_index;
    session->attempt_deadline =
        session->greeted_at + (session->connect_deadline - session->greeted_at) / addresses_left;
    mw_status status = dial(peer, &greeting, &hello, &session->channel);
    if (status != MW_OK)
        attempt_failed(peer, status, mw_last_error());
}

static void attempt_failed(mw_peer_state *peer, mw_status status, const char *cause)
{
    mw_session *session = &peer->session;
    mw_channel_close(session->channel);
    session->channel = NULL;
    if (++session->address_index < session->addresses.count) {
        try_address(peer);
        return;
    }
    bool in_time = mw_now() < session->connect_deadline;
    mw_session_fail(peer, status, in_time ? recovery_from(status) : MW_RECOVER_NEVER,
                    "cannot connect: %s%s", cause,
                    status == MW_ERR_UNREACHABLE ? "; check that an engine listens there" : "");
}

static void finish_lookup(mw_task *task)
{
    mw_lookup *lookup = mw_container_of(task, mw_lookup, done);
    mw_peer_state *peer = lookup->peer;
    if (peer) {
        mw_session *session = &peer->session;
        bool awaited = session->resolving;
        session->lookup = NULL;
        session->resolving = false;
        if (awaited && lookup->status != MW_OK) {
            mw_session_fail(peer, lookup->status, MW_RECOVER_NEVER, "%s", lookup->error);
        } else if (awaited) {
            session->addresses = lookup->addresses;
            try_address(peer);
        }
    }
    free(lookup);
}

static void run_lookup(void *argument)
{
    mw_lookup *lookup = argument;
    lookup->status = mw_resolve(&lookup->endpoint, &lookup->addresses);
    mw_copy_text(lookup->error, sizeof lookup->error, mw_last_error());
    mw_loop_post(lookup->control, &lookup->done);
}

static mw_status start_lookup(mw_peer_state *peer)
{
    mw_lookup *lookup = malloc(sizeof *lookup);
    if (!lookup)
        return mw_fail_no_memory("a name look-up");
    *lookup = (mw_lookup){.control = peer->core->control, .peer = peer, .endpoint = peer->endpoint};
    mw_task_init(&lookup->done, finish_lookup);
    mw_status status = mw_workers_run(&peer->core->workers, run_lookup, lookup);
    if (status == MW_OK)
        peer->session.lookup = lookup;
    else
        free(lookup);
    return status;
}

void mw_dialer_connect(mw_peer_state *peer)
{
    mw_session *session = &peer->session;
    /* Transfers that were under way keep the patience that they had on the old link. */
    session->connect_deadline =
        MW_MAX(mw_now() + peer->core->settings.connect_timeout, session->patience_until);
    session->attempt_deadline = session->connect_deadline;
    session->address_index = 0;
    if (mw_resolve_numeric(&peer->endpoint, &session->addresses)) {
        try_address(peer);
        return;
    }
    /* Looked up each time, since a restarted peer may have moved. */
    session->addresses.count = 0;
    session->resolving = true;
    mw_status status = session->lookup ? MW_OK : start_lookup(peer);
    if (status != MW_OK)
        mw_session_fail(peer, status, MW_RECOVER_NEVER, "%s", mw_last_error());
}

void mw_dialer_check_deadline(mw_peer_state *peer, int64_t now)
{
    mw_session *session = &peer->session;
    mw_core *core = peer->core;
    if (now < session->attempt_deadline ||
        now - mw_loop_resumed_at(core->control) < core->settings.connect_timeout)
        return;
    if (now >= session->connect_deadline && session->connect_deadline == session->patience_until) {
        mw_peer_lock(peer);
        mw_session_stalled(peer);
        mw_peer_unlock(peer);
        return;
    }
    if (session->resolving)
        mw_session_fail(peer, MW_ERR_ADDRESS, MW_RECOVER_NEVER, "looking up its name timed out");
    else if (session->welcomed)
        mw_route_fail(peer->route, MW_ERR_STALLED,
                      "setting the path up took longer than MOONWIRE_CONNECT_TIMEOUT");
    else
        attempt_failed(peer, MW_ERR_UNREACHABLE, "no answer within MOONWIRE_CONNECT_TIMEOUT");
}

/* ---- Streams -------------------------------------------------------------------------------- */

static void on_joined(mw_channel *channel, const mw_message *message)
{
    mw_peer_state *peer = channel->owner;
    if (!accepted(peer, message, MW_MESSAGE_JOINED))
        return;
    uint32_t stream = 0;
    while (peer->session.streams[stream] != channel)
        stream++;
    peer->session.streams[stream] = NULL;
    peer->route->transport->ops.adopt(peer->route->link, stream, mw_channel_detach(channel));
}

void mw_dialer_join(mw_peer_state *peer, uint32_t stream)
{
    static const mw_channel_handler joining = {
        .message = on_joined, .broken = on_lost, .max_body_bytes = MW_MAX_FIELD_BYTES};
    mw_session *session = &peer->session;
    if (session->streams[stream])
        return;
    mw_message join = {.type = MW_MESSAGE_JOIN,
                       .ticket = session->ticket,
                       .epoch = session->epoch,
                       .stream = stream};
    mw_copy_text(join.transports, sizeof join.transports, peer->route->transport->ops.name);
    mw_status status = dial(peer, &joining, &join, &session->streams[stream]);
    if (status != MW_OK)
        mw_session_fail(peer, status, recovery_from(status), "cannot connect: %s", mw_last_error());
}

void mw_dialer_hang_up(mw_peer_state *peer)
{
    mw_session *session = &peer->session;
    session->resolving = false;
    mw_channel_close(session->channel);
    session->channel = NULL;
    for (int stream = 0; stream < MW_MAX_STREAMS; stream++) {
        mw_channel_close(session->streams[stream]);
        session->streams[stream] = NULL;
    }
}

void mw_dialer_forget(mw_peer_state *peer)
{
    if (peer->session.lookup)
        peer->session.lookup->peer = NULL;
}
