/* The initiator's view of both buffers, as equal cells, and the checking of what was moved.
 *
 * A round starts with both buffers holding known streams. The workload records which cells it has
 * paired. At the end, the whole destination must hash as predicted, so a byte that landed outside
 * its cell is caught as surely as one that is wrong. */
#ifndef MOONWIRE_BENCH_ARENA_H
#define MOONWIRE_BENCH_ARENA_H

#include "bench/node.h"
#include "bench/target.h"

typedef struct arena {
    const bench_options *options;
    node local;
    mw_peer peer;
    mw_op op;
    uint64_t remote_buffer;
    uint64_t remote_answers;
    uint64_t bytes; /* that both buffers have */
    answer last_answer;

    uint64_t cell_size;
    uint32_t cell_count;
    uint32_t *source_of; /* for each cell of the destination */
    uint64_t blank_seed; /* of what the destination held when the round began; 0 before the first */
} arena;

/* These complain on failure. `arena_close` is needed either way. */
bool arena_open(arena *memory, const bench_options *options, const char *target_name);
bool arena_divide(arena *memory, uint64_t cell_size, uint32_t cell_count);
bool arena_begin_round(arena *memory);
bool arena_end_round(arena *memory);
void arena_close(arena *memory);

void arena_record(arena *memory, uint32_t local_cell, uint32_t remote_cell);

#endif
