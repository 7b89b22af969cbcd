/* The memory that a node offers: a source of each kind for all to read, and a window of each kind
 * for each writer. The host checks what lands, and now and then takes a range away. */
#ifndef TESTS_SOAK_HOST_H
#define TESTS_SOAK_HOST_H

#include "soak/node.h"

typedef struct host host;

/* Registers the ranges and lists them on the board. A process has one host. */
host *host_open(const node *home, uint64_t seed);

/* Does what is due, in some milliseconds. */
void host_serve(host *self);

/* After a calm, when no write can be on its way. */
void host_check_at_rest(host *self);

#endif
