/* A peer's connections over time: making them, watching them, and recovering when they break.
 *
 * There is one way to recover. Whatever goes wrong, all connections to the peer are given up, and
 * the next greeting has the target retire them too before it answers. Only then is anything sent
 * again, so a late copy can never overwrite a newer one. */
#ifndef MW_ENGINE_SESSION_H
#define MW_ENGINE_SESSION_H

#include "base/common.h"
#include "engine/peer.h"

void mw_session_init(mw_peer_state *peer);

/* Control thread. Drops the connections and ends all transfers; with `forever`, later ones too. */
void mw_session_end(mw_peer_state *peer, mw_status status, const char *cause, bool forever);

/* Control thread, for a closed peer. */
void mw_session_destroy(void *peer);

/* Control thread. Takes the link down, soon. Only its first fault counts. */
void mw_session_fail(mw_peer_state *peer, mw_status status, mw_recovery recovery,
                     const char *format, ...) MW_PRINTF(4, 5);

/* Control thread. The target has answered our greeting. */
void mw_session_welcomed(mw_peer_state *peer, const mw_message *welcome);

/* Any thread, under the peer's lock. As mw_session_fail(). */
void mw_session_break(mw_peer_state *peer, mw_status status, mw_recovery recovery,
                      const char *cause);
void mw_session_stalled(mw_peer_state *peer);

#endif
