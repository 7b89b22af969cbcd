/* Turning slices into requests that a Mooncake node will accept: each inside one of its buffers.
 * Old nodes use any address that they are given, so nothing else is ever sent. */
#ifndef MW_MOONCAKE_PLAN_H
#define MW_MOONCAKE_PLAN_H

#include "transport/mooncake/protocol.h"

enum { CAKE_WINDOW = 256 };

typedef struct cake_request {
    mw_slice *slice;
    uint32_t span;
    mw_entry piece; /* an empty one is not sent, and marks the end of its slice */
    uint8_t header[CAKE_HEADER_BYTES];
} cake_request;

/* A ring, with positions that only count up. */
typedef struct cake_plan {
    cake_request requests[CAKE_WINDOW];
    uint32_t oldest, end;

    mw_slice *slice; /* being cut up, or NULL */
    uint32_t span;
    uint64_t offset;
    int64_t doubted_at; /* when it was first found to leave the known buffers, or 0 */
} cake_plan;

static inline cake_request *cake_request_at(cake_plan *plan, uint32_t position)
{
    return &plan->requests[position % CAKE_WINDOW];
}

void cake_plan_begin(cake_plan *plan, mw_slice *slice);

typedef enum cake_progress {
    CAKE_PLANNED,
    CAKE_WAITING, /* for room in the ring, or for a newer list of buffers */
    CAKE_DOUBTFUL /* the memory may have been registered since the list was made; ask for one */
} cake_progress;

cake_progress cake_plan_more(cake_plan *plan, const mw_published *node);

void cake_refuse(mw_slice *slice, uint32_t span);

#endif
