/* Finding where a peer is, which blocks and so runs on a worker. Control thread. */
#ifndef MW_ENGINE_LOOKUP_H
#define MW_ENGINE_LOOKUP_H

#include "engine/peer.h"

typedef struct mw_location {
    mw_status status;
    char error[MW_CAUSE_SIZE];
    mw_addresses addresses;
    mw_descriptor descriptor; /* from the store, if there is one; the callback takes its regions */
} mw_location;

/* Calls `found` later, unless the session's `on_found` has been cleared by then. A look-up that is
 * under way is shared. If none can start, the session fails. */
void mw_lookup_start(mw_peer_state *peer, void (*found)(mw_peer_state *, const mw_location *));

/* The peer is about to be freed, perhaps while it is being looked up. */
void mw_lookup_forget(mw_peer_state *peer);

#endif
