#ifndef TESTS_GPU_IPC_RIG_H
#define TESTS_GPU_IPC_RIG_H

#include "sim/gpu/control.h"
#include "support/pair.h"

/* How many came since the last call. */
int take_staging_warnings(void);

/* Gives another engine our memory and a peer. If `*engine` is 0, it makes one for `wanted`. */
mw_peer open_second(const pair *p, const char *wanted, const char *name, mw_engine *engine);

#endif
