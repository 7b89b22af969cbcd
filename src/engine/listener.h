/* The engine's one port, and the connections to it that have not yet said what they are. */
#ifndef MW_ENGINE_LISTENER_H
#define MW_ENGINE_LISTENER_H

#include "base/loop.h"

#include <moonwire/transport.h>

enum { MW_MAX_STRANGERS = 1024 };

typedef struct mw_listener {
    mw_watch watch;
    mw_ticker ticker;
    mw_list strangers; /* oldest first */
    unsigned stranger_count;
    bool starved; /* the last accept failed for want of resources */
} mw_listener;

void mw_listener_init(mw_listener *listener);

/* Binds, sets the engine's name and port, and starts accepting. */
mw_status mw_listener_open(mw_core *core, const char *name);

/* Control thread. */
void mw_listener_close(mw_core *core);

#endif
