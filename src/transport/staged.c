#include "transport/staged.h"

#include <string.h>

static uint64_t pass(mw_stage *order, uint8_t *chunk, uint64_t bytes)
{
    uint8_t *flat = (uint8_t *)order->context + order->moved;
    memcpy(order->outwards ? flat : chunk, order->outwards ? chunk : flat, bytes);
    return bytes;
}

static bool copy(mw_stager stager, mw_stage order)
{
    if (mw_is_staged(stager, order.spans, order.count))
        return stager.host->stage(stager.core, &order) == MW_OK;
    for (const mw_entry *span = order.spans; span < order.spans + order.count; span++) {
        if (span->local && span->length > 0)
            pass(&order, span->local, span->length);
        order.moved += span->length;
    }
    return true;
}

bool mw_gather(mw_stager stager, uint8_t *to, const mw_entry *spans, uint32_t count)
{
    return copy(stager, (mw_stage){spans, count, .outwards = true, .pass = pass, .context = to});
}

bool mw_scatter(mw_stager stager, const uint8_t *from, const mw_entry *spans, uint32_t count)
{
    return copy(stager, (mw_stage){spans, count, .pass = pass, .context = (void *)from});
}
