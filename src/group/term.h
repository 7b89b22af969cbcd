/* How ranks get back in step after a collective has broken off, without a vote.
 *
 * Collectives run in a term: a version of the view, and a count of attempts within it. A rank that
 * breaks a call off enters a higher term, and says on each pipe with which call it will go on.
 * Messages of lower terms and earlier calls are dropped. A rank follows only when it cannot go on,
 * or is between calls, so that a call which has all it needs still succeeds. */
#ifndef MW_GROUP_TERM_H
#define MW_GROUP_TERM_H

#include "group/link.h"
#include "group/schedule.h"

typedef struct mw_term {
    uint64_t number; /* the view's version, shifted left by 32, plus the attempts */
    mw_status reason;
    mw_standing standing;
    mw_circle circle;
    uint64_t *order; /* room for sorting the circle */
    bool has_losses;

    uint64_t call; /* the first that has not ended */
    /* A newcomer whose seat does not say where it starts has call 0, until it hears better. */
    bool is_uncertain;
    uint64_t uncounted_calls; /* that it gave up before then */
} mw_term;

mw_status mw_term_init(mw_group_state *group);
void mw_term_destroy(mw_term *term);

void mw_term_announce(const mw_term *term, mw_pipe *pipe);

/* Enters that term, or the first of the latest view if that is higher. */
void mw_term_enter(mw_group_state *group, uint64_t number, mw_status reason);

/* Between calls. The first follows the latest view, and the second other ranks too. */
void mw_term_follow_view(mw_group_state *group);
void mw_term_follow_ranks(mw_group_state *group);

void mw_term_count_calls(mw_term *term, uint64_t calls);

/* Has an uncertain newcomer go on with the call that another rank is at. */
void mw_term_catch_up(mw_term *term, uint64_t call);

/* The next message of the current call, or NULL. */
const char *mw_term_peek(const mw_term *term, mw_pipe *pipe, mw_heading *heading);

/* What has become of a rank that the current call cannot go on without. */
typedef struct mw_tidings {
    enum { MW_RANK_IS_COMING, MW_RANK_BROKE_OFF, MW_RANK_IS_AHEAD } kind;
    uint64_t term; /* to enter */
    uint64_t call; /* its next */
    mw_status reason;
} mw_tidings;

mw_tidings mw_term_ask_after(mw_group_state *group, int slot, bool is_receiving);

/* The lowest rank whose loss has yet to be reported, or -1. */
int mw_term_first_loss(const mw_group_state *group);

/* Marks the losses that a collective with this status reports. `hint` may be NULL. */
void mw_term_report_losses(mw_group_state *group, mw_status status, uint8_t *hint);

#endif
