/* What a test can do to a fabric with at least two rails. Each file in rigs/ is one such. */
#ifndef TESTS_FABRIC_RIG_H
#define TESTS_FABRIC_RIG_H

#include "support/pair.h"

typedef struct rig_fault {
    const char *name;
    void (*set)(unsigned rail, bool broken);
} rig_fault;

typedef struct rig {
    const char *protocol;
    const char *nics; /* a setting that leaves two */
    size_t bytes;     /* that take long enough to be interrupted */
    /* By the device's own count. */
    uint64_t (*bytes_sent)(unsigned rail);
    rig_fault faults[4];   /* the first raises an event; a NULL name ends them */
    size_t least_share;    /* of `bytes`, that each rail carries */
    bool fails_unprovoked; /* so that the last rail may go too, and the link be remade */
} rig;

extern const rig fabric;

#endif
