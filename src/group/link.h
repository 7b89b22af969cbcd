/* What a rank has for each other rank: its pipes, and how long it has been waiting. All but the
 * offers and the atomics belong to whoever holds the group's lock. */
#ifndef MW_GROUP_LINK_H
#define MW_GROUP_LINK_H

#include "group/pipe.h"
#include "group/roster.h"

typedef struct mw_link {
    mw_pipe *pipes[MW_LANES];
    mw_offer offers[MW_LANES]; /* under the roster's lock; none if `from_token` is 0 */

    bool is_lost; /* its rank is out, and no collective has said so yet */

    mw_list sends, receives;
    mw_list node; /* among the links that have any */

    bool was_awaited, has_moved; /* since the last review */
    _Atomic int64_t stuck_for;
    atomic_bool is_failing;
} mw_link;

/* Makes the pipe if need be. The rank must be active in that lane's view. NULL: out of memory. */
mw_pipe *mw_link_pipe(mw_group_state *group, int slot, mw_lane lane);
void mw_link_retire_pipe(mw_link *link, mw_lane lane);

static inline void mw_link_note_progress(mw_link *link)
{
    link->has_moved = true;
    atomic_store_explicit(&link->stuck_for, 0, memory_order_relaxed);
}

/* Notes that a call cannot go on without the rank. An error means that waiting is no use. */
mw_status mw_link_await(mw_group_state *group, int slot, mw_lane lane);

/* The error for a call that names a rank that is not active. */
mw_status mw_link_fail_as_absent(const mw_view *view, int slot);

/* For the thread that reads letters, under the roster's lock. */
void mw_links_take_offer(mw_group_state *group, const mw_offer *offer);

/* Gives pipes the offers that fit their lanes' views. */
void mw_links_place_offers(mw_group_state *group);

void mw_links_review(mw_group_state *group, int64_t elapsed);

#endif
