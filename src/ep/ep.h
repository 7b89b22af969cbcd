/* One rank's end of an exchange. Whoever holds its lock carries all of its calls on: a thread that
 * waits for one, or else the courier. */
#ifndef MW_EP_EP_H
#define MW_EP_EP_H

#include "base/clock.h"
#include "base/thread.h"
#include "ep/call.h"

typedef struct ep_state {
    /* Fixed. */
    unsigned fork_depth;
    mw_ep_options options; /* with texts of its own */
    mw_log_level log_level;
    bool uses_kernels;
    pthread_t courier;

    pthread_mutex_t lock;
    pthread_cond_t courier_wanted;
    bool is_meeting, is_closing;
    ep_mesh *mesh; /* NULL unless the last meeting has succeeded */
    ep_hands hands;
    ep_workbench bench;
    ep_call calls[EP_LANES];
    mw_ep_ticket tickets; /* so far; a ticket's lane is its call's */
} ep_state;

/* NULL, with the error message set, if the handle is bad. Leaving returns `status`. */
ep_state *ep_enter(mw_ep handle);
mw_status ep_leave(ep_state *ep, mw_status status);

/* The rest is called under the lock. */

/* ep.c. Cancels the calls, unlocks, and closes the mesh. */
void ep_part_ways(ep_state *ep, const char *why);

/* receiving.c */
void ep_start_receiving(ep_state *ep, ep_call *call);
/* Makes room for its parcels, ends the call if it can, and sends what is then due. */
void ep_receive(ep_state *ep, ep_call *call);
/* Notes the thread's error message with a failure. */
void ep_end(ep_state *ep, ep_call *call, mw_status status);
/* When the call must next be looked at, even if nothing happens. */
int64_t ep_next_look(const ep_state *ep, const ep_call *call);

/* progress.c */
void ep_advance(ep_state *ep);
/* Lets go of the lock meanwhile. MW_PENDING or MW_OK, whatever the call's own result. */
mw_status ep_await(ep_state *ep, mw_ep_ticket ticket, int64_t deadline);
/* For a thread that is about to leave. */
void ep_hand_over(ep_state *ep);
void *ep_courier(void *state);

#endif
