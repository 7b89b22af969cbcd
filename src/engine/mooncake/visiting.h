/* A session with a Mooncake node. Control thread.
 *
 * Such a node keeps no sessions. Its descriptor stands in for a welcome, its random ports for an
 * incarnation, and each errand is a handshake of its own, made one at a time on the session's
 * channel because the node answers one at a time. */
#ifndef MW_ENGINE_MOONCAKE_VISITING_H
#define MW_ENGINE_MOONCAKE_VISITING_H

#include "engine/peer.h"

/* Takes the descriptor's regions, and brings the link up. NULL means the one that we have. */
void mw_visiting_begin(mw_peer_state *peer, const mw_descriptor *descriptor);

/* Tells the route what the node has published. */
void mw_visiting_teach(mw_route *route, mw_status unlisted);

/* Starts the next errand or refresh, unless one is under way. */
void mw_visiting_work(mw_peer_state *peer);

/* For mw_transport_host; any thread. */
void mw_route_relearn(mw_route *route);
void mw_route_want_handshake(mw_route *route);

#endif
