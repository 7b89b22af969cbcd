/* One end of a benchmark: an engine and its registered buffer. */
#ifndef MOONWIRE_BENCH_NODE_H
#define MOONWIRE_BENCH_NODE_H

#include "bench/options.h"

typedef struct node {
    mw_engine engine;
    uint8_t *buffer;
    size_t bytes;
    char location[MW_LABEL_SIZE];
    bool mapped_here; /* else the buffer ends with the engine */
} node;

/* Complains on failure. `node_stop` is needed either way. */
bool node_start(node *end, const bench_options *options, const char *name, mw_access access);
void node_stop(node *end);

/* Of the buffer's first `bytes`, wherever it is. These complain too. */
bool node_fill(const node *end, uint64_t seed, size_t bytes);
bool node_hash(const node *end, size_t bytes, uint64_t *hash);

#endif
