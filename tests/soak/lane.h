/* A thread that makes one request after another to one peer's memory of one kind, and checks how
 * they end and what happens to its own buffer. */
#ifndef TESTS_SOAK_LANE_H
#define TESTS_SOAK_LANE_H

#include "soak/node.h"

typedef struct lane lane;

lane *lane_start(const node *home, unsigned target, memory_kind kind, uint64_t seed);

/* Once the phase is OVER. */
void lane_finish(lane *self);

#endif
