/* The two things that the benchmark can move. Both verify, and complain on failure. */
#ifndef MOONWIRE_BENCH_WORKLOADS_H
#define MOONWIRE_BENCH_WORKLOADS_H

#include "bench/report.h"
#include "bench/trace.h"

/* Batches of equal blocks, scattered over both buffers, for a set time. */
bool move_blocks(arena *memory, results *measured);

/* Each prompt's KV cache, through a pool of pages that fills the buffers. */
bool replay_prompts(arena *memory, const trace *prompts, results *measured);

#endif
