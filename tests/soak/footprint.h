/* What the nodes that are never killed hold of the system's resources. */
#ifndef TESTS_SOAK_FOOTPRINT_H
#define TESTS_SOAK_FOOTPRINT_H

#include "soak/board.h"

typedef enum resource { DESCRIPTORS, THREADS, BLOCKS, HEAP_KIB, RESIDENT_KIB, RESOURCES } resource;

typedef struct footprint {
    size_t amounts[LASTING_NODES][RESOURCES];
} footprint;

/* Once descriptors and threads have stopped changing. */
footprint footprint_at_rest(void);

/* Each gives up unless the nodes come down to the baseline, which was taken with every peer closed,
 * plus what their peers may take while they are open. */
footprint footprint_check_apart(const footprint *baseline);
void footprint_check_connected(const footprint *baseline);

void footprint_print(const footprint *first, const footprint *last);

#endif
