/* Finding out whether the node in a record still holds its name. */
#ifndef MW_ENGINE_STORE_OWNER_H
#define MW_ENGINE_STORE_OWNER_H

#include "base/address.h"

#include <moonwire/transport.h>

typedef enum mw_owner {
    MW_OWNER_GONE,        /* nothing listens there, or something else does */
    MW_OWNER_UNREACHABLE, /* its host does not answer, as when a container has been replaced */
    MW_OWNER_PRESENT,
} mw_owner;

/* Blocks for about a second at most, besides resolving. The name is the engine's own. */
mw_owner mw_owner_probe(const mw_core *core, const mw_endpoint *endpoint);

#endif
