/* A route that fails is passed over, and the link is remade as after any other fault. The target
 * thus retires the old route before the next carries anything. */
#include "engine/routing.h"

#include "base/error.h"
#include "engine/core.h"
#include "engine/mooncake/visiting.h"
#include "engine/queue.h"
#include "engine/session.h"

static bool list_has(const char *list, const char *word)
{
    for (size_t length = strlen(word); *list; list += *list == ',') {
        size_t item_length = strcspn(list, ",");
        if (item_length == length && strncmp(list, word, length) == 0)
            return true;
        list += item_length;
    }
    return false;
}

/* Under the lock. */
static mw_route *first_usable(mw_peer_state *peer, mw_route *from)
{
    for (mw_route *route = from; route < peer->routes + peer->core->transport_count; route++) {
        if (route->offered && !route->refusal[0])
            return route;
    }
    return NULL;
}

static mw_route *pick(mw_peer_state *peer, const mw_message *welcome)
{
    mw_peer_lock(peer);
    for (unsigned i = 0; i < peer->core->transport_count; i++) {
        mw_route *route = &peer->routes[i];
        const char *name = mw_transport_name_for(&route->transport->ops, mw_is_mooncake(peer));
        route->offered = name && list_has(welcome->transports, name);
        if (!(welcome->flags & MW_WELCOME_RESUMED)) {
            route->refusal[0] = '\0';
            route->broke_last_time = false;
        }
    }
    mw_route *route = first_usable(peer, peer->routes);
    if (route)
        peer->route = route;
    mw_peer_unlock(peer);
    return route;
}

void mw_routing_choose(mw_peer_state *peer, const mw_message *welcome)
{
    mw_route *route = pick(peer, welcome);
    if (!route) {
        mw_session_fail(peer, MW_ERR_UNSUPPORTED, MW_RECOVER_NEVER,
                        "it offers only %s, which this engine does not use; give both ends the "
                        "same protocol, or auto",
                        welcome->transports);
        return;
    }
    const mw_transport *transport = route->transport;
    mw_status status =
        route->link ? MW_OK : transport->ops.link_create(transport->state, route, &route->link);
    if (status == MW_OK && mw_is_mooncake(peer))
        mw_visiting_teach(peer, MW_ERR_REMOTE_RANGE);
    if (status != MW_OK)
        mw_route_fail(route, status, mw_last_error());
    else if (transport->ops.connect)
        transport->ops.connect(route->link);
    else
        mw_route_ready(route);
}

/* Under the lock. */
static bool is_current(const mw_route *route)
{
    const mw_peer_state *peer = route->peer;
    return peer->route == route && (peer->state == MW_LINK_UP || peer->state == MW_LINK_CONNECTING);
}

void mw_route_ready(mw_route *route)
{
    mw_peer_state *peer = route->peer;
    mw_peer_lock(peer);
    if (is_current(route)) {
        peer->state = MW_LINK_UP;
        peer->busy_since = mw_now();
        peer->chore_wanted = true;
        route->counters.connects++;
    }
    mw_peer_unlock(peer);
}

bool mw_route_dial(mw_route *route, uint32_t stream)
{
    mw_peer_state *peer = route->peer;
    mw_peer_lock(peer);
    /* A transport without `connect` has no business dialling before the link is up. */
    bool allowed =
        is_current(route) && (peer->state == MW_LINK_UP || route->transport->ops.connect);
    if (allowed) {
        peer->streams_wanted |= UINT32_C(1) << stream;
        peer->chore_wanted = true;
    }
    mw_peer_unlock(peer);
    return allowed;
}

static mw_recovery judge_route(mw_route *route, mw_status status, const char *cause)
{
    mw_peer_state *peer = route->peer;
    bool may_be_the_peer = status == MW_ERR_UNREACHABLE;
    bool second_chance = may_be_the_peer && peer->state == MW_LINK_UP && !route->broke_last_time;
    route->broke_last_time = !mw_list_empty(&peer->batches);
    if (second_chance || !first_usable(peer, route + 1))
        return may_be_the_peer ? MW_RECOVER_LIMITED : MW_RECOVER_NEVER;
    mw_copy_text(route->refusal, sizeof route->refusal, cause);
    return MW_RECOVER_ALWAYS;
}

void mw_route_fail(mw_route *route, mw_status status, const char *cause)
{
    mw_peer_lock(route->peer);
    if (is_current(route))
        mw_session_break(route->peer, status, judge_route(route, status, cause), cause);
    mw_peer_unlock(route->peer);
}

/* ---- Telling the caller --------------------------------------------------------------------- */

typedef struct survey {
    mw_path paths[MW_MAX_TRANSPORTS * MW_MAX_METHODS];
    char refusals[MW_MAX_TRANSPORTS][MW_CAUSE_SIZE];
    size_t count;
} survey;

static void survey_route(survey *found, mw_route *route)
{
    mw_peer_state *peer = route->peer;
    const mw_transport_ops *ops = &route->transport->ops;
    char *refusal = found->refusals[route - peer->routes];
    mw_peer_lock(peer);
    bool in_use = peer->route == route && peer->state == MW_LINK_UP;
    const char *reason = "a better path is in use";
    if (!route->offered)
        reason = "the peer does not offer it";
    else if (route->refusal[0])
        reason = memcpy(refusal, route->refusal, MW_CAUSE_SIZE);
    else if (peer->state != MW_LINK_UP)
        reason = "the peer is not connected";
    mw_peer_unlock(peer);

    mw_path *paths = &found->paths[found->count];
    size_t count = in_use && ops->methods ? ops->methods(route->link, paths) : 0;
    if (count == 0)
        paths[count++] = (mw_path){.method = "",
                                   .carries = "everything",
                                   .in_use = in_use,
                                   .reason = in_use ? "" : reason};
    for (size_t i = 0; i < count; i++)
        paths[i].transport = ops->name;
    found->count += count;
}

static void survey_transport(survey *found, mw_peer_state *peer, const mw_transport_ops *ops)
{
    const mw_core *core = peer->core;
    int index = mw_transport_index(core, ops->name);
    if (index >= 0) {
        survey_route(found, &peer->routes[index]);
        return;
    }
    const char *reason = mw_transport_obstacle(ops);
    if (!reason)
        reason = core->one_transport ? "this engine was told to use another"
                                     : "it did not start; the log says why, at level info";
    found->paths[found->count++] = (mw_path){ops->name, "", "everything", 0, reason};
}

/* Ranks are distinct. */
static const mw_transport_ops *best_below(int rank)
{
    const mw_transport_ops *best = NULL;
    for (const mw_transport_ops *const *ops = mw_builtin_transports; *ops; ops++) {
        if ((*ops)->rank < rank && (!best || (*ops)->rank > best->rank))
            best = *ops;
    }
    return best;
}

mw_status mw_peer_paths(mw_engine engine, mw_peer peer, mw_path_visitor visit, void *context)
{
    if (!visit)
        return mw_fail(MW_ERR_INVALID, "visit is NULL");
    mw_core *core = mw_core_enter(engine);
    if (!core)
        return MW_ERR_HANDLE;
    mw_peer_state *state = mw_peer_acquire(core, peer);
    if (!state)
        return mw_core_leave(core, MW_ERR_HANDLE);
    survey found = {0};
    for (const mw_transport_ops *ops = best_below(INT32_MAX);
         ops && found.count + MW_MAX_METHODS <= MW_COUNT_OF(found.paths);
         ops = best_below(ops->rank))
        survey_transport(&found, state, ops);
    mw_peer_release(state);
    mw_core_leave(core, MW_OK);

    for (size_t i = 0; i < found.count; i++)
        visit(context, &found.paths[i]);
    return MW_OK;
}
