/* Being a target for Mooncake's nodes. */
#ifndef MW_ENGINE_MOONCAKE_HOSTING_H
#define MW_ENGINE_MOONCAKE_HOSTING_H

#include "engine/channel.h"

#include <moonwire/transport.h>

/* Any thread, once the data port has had its chance to open. NULL if memory ran out. */
char *mw_hosting_describe(mw_core *core);

/* Control thread. Answers a request on the handshake port, or returns the reason for not. */
mw_status mw_hosting_answer(mw_core *core, mw_channel *channel, const mw_frame *request);

/* Control thread. Takes a connection to the data port. */
void mw_hosting_accept(mw_core *core, int fd);

#endif
