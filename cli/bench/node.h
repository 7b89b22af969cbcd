/* One end of a benchmark: an engine and its registered buffer. */
#ifndef MOONWIRE_BENCH_NODE_H
#define MOONWIRE_BENCH_NODE_H

#include "bench/options.h"

typedef struct node {
    mw_engine engine;
    uint8_t *buffer;
    size_t bytes;
    bool mapped_here; /* else the buffer ends with the engine */
} node;

/* Complains on failure. `node_stop` is needed either way. */
bool node_start(node *end, const bench_options *options, const char *name, mw_access access);
void node_stop(node *end);

#endif
