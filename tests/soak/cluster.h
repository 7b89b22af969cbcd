/* The nodes' processes and the relays in front of them, and the troubles that befall both. */
#ifndef TESTS_SOAK_CLUSTER_H
#define TESTS_SOAK_CLUSTER_H

#include "soak/board.h"

/* A node is this program, with the arguments NODE_WORD, board descriptor, number and seed. */
#define NODE_WORD "node"

void cluster_start(uint64_t seed);
pid_t cluster_process(unsigned number);

/* Lets a moment pass, and gives up if a node has. */
void cluster_watch(void);

/* Starts and ends troubles for about so long, and then ends them all. Their order follows from the
 * seed alone. */
void cluster_storm(int64_t milliseconds);

/* Waits until every lane has done what the phase asks for. */
void cluster_enter(phase next);

/* Requires that every node exits cleanly. */
void cluster_finish(void);

#endif
