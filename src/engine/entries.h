/* A transfer's own copy of what it moves, and the cutting of that into slices.
 *
 * A list costs 25 bytes an entry. Pages cost one byte an entry: their addresses are computed. */
#ifndef MW_ENGINE_ENTRIES_H
#define MW_ENGINE_ENTRIES_H

#include "base/list.h"
#include "base/region_tree.h"
#include "engine/storage.h"

#include <moonwire/transport.h>

typedef struct mw_entries {
    mw_op op;
    uint32_t count;
    uint64_t bytes;       /* of the entries that passed the local check */
    const mw_entry *list; /* NULL for pages */
    mw_pages pages;

    int8_t *failures; /* an mw_status for each entry; MW_OK until it fails */
    uint32_t failed_count;
    uint32_t first_failed;

    mw_storage storage; /* holds all the arrays above */
} mw_entries;

typedef struct mw_position {
    uint32_t entry;
    uint64_t offset;
} mw_position;

/* A slice, with what the engine needs to account for it and to cut it again. */
typedef struct mw_cut {
    mw_slice slice;
    mw_list node;
    struct mw_batch *batch;
    mw_position begin, end;
    uint64_t bytes;
    bool may_merge;
    bool merged;
    bool declined; /* it came back unsent */
    int8_t verdicts[MW_SLICE_MAX_SPANS];
    uint32_t origins[MW_SLICE_MAX_SPANS]; /* each span's first entry */
    mw_entry spans[MW_SLICE_MAX_SPANS];
} mw_cut;

/* Copies the request's list or pages. */
mw_status mw_entries_copy(mw_entries *entries, const mw_request *request, mw_storage_pool *pool);

/* Fails the entries whose local range is not registered, and adds up the rest. */
void mw_entries_check(mw_entries *entries, const mw_region_tree *regions);

/* Takes back that failure where the processor can use the range anyway. It costs system calls. */
void mw_entries_pardon_unregistered(mw_entries *entries);

/* Whether some entry relies on a region in `leaving` for bytes that `staying` does not hold. */
bool mw_entries_need(const mw_entries *entries, const mw_region_tree *leaving,
                     const mw_region_tree *staying);

mw_entry mw_entries_at(const mw_entries *entries, uint32_t index);

/* Gives `status` to the entries from `first` up to `end` that have bytes and no failure yet. */
void mw_entries_fail(mw_entries *entries, uint32_t first, uint32_t end, mw_status status);

/* Fills the slice from `cut->begin` on, and sets `cut->end`. It stops at `limit`, at `max_spans`,
 * at `max_bytes`, or after MW_SLICE_MAX_SPANS entries, which bounds the time under the lock. Failed
 * and empty entries are passed over. */
void mw_entries_cut(const mw_entries *entries, mw_cut *cut, mw_position limit, uint32_t max_spans,
                    uint64_t max_bytes);

/* One past the last entry of which the cut holds a part. */
static inline uint32_t mw_cut_end_entry(const mw_cut *cut)
{
    return cut->end.entry + (cut->end.offset > 0);
}

#endif
