#include "transport/mooncake/plan.h"

#include "base/clock.h"

void cake_plan_begin(cake_plan *plan, mw_slice *slice)
{
    memset(slice->verdicts, MW_OK, slice->count);
    plan->slice = slice;
    plan->span = 0;
    plan->offset = 0;
    plan->doubted_at = 0;
}

void cake_refuse(mw_slice *slice, uint32_t span)
{
    slice->refused = true;
    slice->verdicts[span] = MW_ERR_REMOTE_RANGE;
}

/* Bytes from the address to the end of its buffer, or 0 if it is in none. */
static uint64_t reach(const mw_published *node, uint64_t address)
{
    size_t below = 0;
    for (size_t above = node->region_count; below < above;) {
        size_t middle = (below + above) / 2;
        if (node->regions[middle].address <= address)
            below = middle + 1;
        else
            above = middle;
    }
    const mw_remote_region *region = below > 0 ? &node->regions[below - 1] : NULL;
    if (!region || address - region->address >= region->length)
        return 0;
    return region->length - (address - region->address);
}

static void append(cake_plan *plan, const mw_published *node, mw_entry piece)
{
    cake_request *request = cake_request_at(plan, plan->end++);
    *request = (cake_request){plan->slice, plan->span, piece};
    cake_header_encode(
        (cake_header){piece.remote, piece.length, plan->slice->op, node->version >= 2},
        request->header);
}

cake_progress cake_plan_more(cake_plan *plan, const mw_published *node)
{
    while (plan->end - plan->oldest < CAKE_WINDOW) {
        if (plan->span == plan->slice->count) {
            append(plan, node, (mw_entry){0});
            plan->slice = NULL;
            return CAKE_PLANNED;
        }
        const mw_entry *span = &plan->slice->spans[plan->span];
        uint64_t remote = span->remote + plan->offset;
        uint64_t length = reach(node, remote);
        if (length > 0) {
            length = MW_MIN(length, span->length - plan->offset);
            append(plan, node, (mw_entry){(char *)span->local + plan->offset, remote, length});
            plan->offset += length;
        } else if (plan->doubted_at == 0) {
            plan->doubted_at = mw_now();
            return CAKE_DOUBTFUL;
        } else if (node->asked_at_ns < plan->doubted_at) {
            return CAKE_WAITING;
        } else {
            cake_refuse(plan->slice, plan->span);
            plan->offset = span->length;
        }
        if (plan->offset == span->length) {
            plan->span++;
            plan->offset = 0;
        }
    }
    return CAKE_WAITING;
}
