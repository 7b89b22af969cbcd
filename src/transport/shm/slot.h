/* A request as its target reads it out of a ring. */
#ifndef MW_SHM_SLOT_H
#define MW_SHM_SLOT_H

#include "transport/shm/layout.h"

/* Our own copy, since the initiator can change the slot at any time. */
typedef struct shm_slot_copy {
    mw_op op;
    shm_method method;
    uint32_t count;
    mw_entry spans[MW_SLICE_MAX_SPANS]; /* both addresses are ours */
    int8_t verdicts[MW_SLICE_MAX_SPANS];
} shm_slot_copy;

/* False if it asks for more than a slot holds. */
bool shm_slot_read(const shm_slot *slot, shm_slot_copy *copy);

#endif
