/* How an engine starts under MW_MOONCAKE_RULES. */
#ifndef MW_ENGINE_MOONCAKE_RULES_H
#define MW_ENGINE_MOONCAKE_RULES_H

#include <moonwire/transport.h>

/* In place of mw_transports_open() and mw_listener_open(). */
mw_status mw_mooncake_open_transports(mw_core *core, const char *wish);
mw_status mw_mooncake_listen(mw_core *core, const char *name);

#endif
