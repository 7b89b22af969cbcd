/* Turning slices into requests that a Mooncake node will accept: each inside one of its buffers.
 * Old nodes use any address that they are given, so nothing else is ever sent. */
#ifndef MW_MOONCAKE_PLAN_H
#define MW_MOONCAKE_PLAN_H

#include "transport/mooncake/protocol.h"

enum { CAKE_WINDOW = 256, CAKE_MOST_DOUBTS = 64 };

typedef struct cake_request {
    mw_slice *slice;
    uint32_t span;
    bool ends_slice;
    mw_entry piece; /* an empty one is not sent, and one such ends each slice */
    uint8_t header[CAKE_HEADER_BYTES];
} cake_request;

/* A slice that leaves the known buffers, perhaps for one that has been registered since. */
typedef struct cake_doubt {
    mw_slice *slice;
    int64_t since;
} cake_doubt;

/* Two rings, with positions that only count up. */
typedef struct cake_plan {
    cake_request requests[CAKE_WINDOW];
    uint32_t oldest, end;
    cake_doubt doubts[CAKE_MOST_DOUBTS];
    uint32_t oldest_doubt, end_of_doubts;

    mw_slice *slice; /* being cut up, or NULL */
    uint32_t span;
    uint64_t offset;
} cake_plan;

static inline cake_request *cake_request_at(cake_plan *plan, uint32_t position)
{
    return &plan->requests[position % CAKE_WINDOW];
}

static inline bool cake_plan_has_room(const cake_plan *plan)
{
    return plan->end_of_doubts - plan->oldest_doubt < CAKE_MOST_DOUBTS;
}

/* Starts on the slice. False: it is set aside until there is a newer list of buffers. */
bool cake_plan_begin(cake_plan *plan, mw_slice *slice, const mw_published *node);

/* Starts on the oldest that was set aside, if the list was asked for after that. */
bool cake_plan_resume(cake_plan *plan, int64_t asked_at);

/* False: the ring filled before the slice's end. */
bool cake_plan_more(cake_plan *plan, const mw_published *node);

/* Refuses the unanswered requests that the node no longer lists. False if there are none. */
bool cake_plan_prune(cake_plan *plan, const mw_published *node);

void cake_refuse(mw_slice *slice, uint32_t span, mw_status verdict);

#endif
