/* Choosing a peer's transport: the best that both ends have and that works. */
#ifndef MW_ENGINE_ROUTING_H
#define MW_ENGINE_ROUTING_H

#include "engine/peer.h"

/* Control thread. Brings the link up on some route, now or once that has connected, or fails it. */
void mw_routing_choose(mw_peer_state *peer, const mw_message *welcome);

/* For mw_transport_host. */
bool mw_route_dial(mw_route *route, uint32_t stream);
void mw_route_ready(mw_route *route);
void mw_route_fail(mw_route *route, mw_status status, const char *cause);

#endif
