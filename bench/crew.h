/* Threads that share each batch equally, for the raw limits on one host. They spin between
 * batches, so that none of the limit is spent on waking them. */
#ifndef MOONWIRE_BENCH_CREW_H
#define MOONWIRE_BENCH_CREW_H

#include "driver.h"

/* The variant gives their number, which counts the caller. */
void crew_start(const workload *work, void (*move_share)(const workload *work, share part));
void crew_move_batch(uint64_t first_move);
void crew_stop(void);

#endif
