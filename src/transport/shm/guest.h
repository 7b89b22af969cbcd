/* A peer on this machine, as its target sees it. */
#ifndef MW_SHM_GUEST_H
#define MW_SHM_GUEST_H

#include "transport/shm/shm.h"

typedef struct shm_guest shm_guest;

/* Belongs to its loop. */
typedef struct shm_served_lane {
    shm_guest *guest;
    mw_loop *loop;
    shm_ring *ring;
    mw_watch watch;
    mw_task task;
    unsigned answered;
    int64_t last_served;
} shm_served_lane;

struct shm_guest {
    shm_transport *shm;
    mw_visit *visit; /* only to compare with, once retired */

    /* Set up on the first loop, before any lane runs. */
    shm_invitation invitation;
    mw_watch listener;
    mw_watch socket_watch;
    int socket; /* stays open after retirement, to tell when the peer has let go */
    pid_t process;
    int process_fd; /* or -1 */
    bool direct;    /* both ends allow it */
    mw_mapping area, presence;
    unsigned lane_count;
    shm_served_lane lanes[SHM_MAX_LANES];

    /* Under the transport's lock. */
    mw_list node; /* once retired */
    bool retired;
    shm_ranges grants;                           /* those that are active or may still be in use */
    uint64_t numbers_taken[SHM_MAX_GRANTS / 64]; /* a bit for each of those */
};

static inline shm_area *shm_area_of(const shm_guest *guest)
{
    return guest->area.address;
}

/* serve.c */
void shm_on_wake_up(mw_watch *watch, uint32_t events);
void shm_on_poll(mw_task *task);

/* exports.c. Lets the guest map the allocations that hold these spans, if it may and does not yet.
 * Returns whether any grant was sent. */
bool shm_grant_for(shm_guest *guest, const mw_entry *spans, uint32_t count);

/* exports.c. Revokes the grants of a guest that is no longer served, and frees it once it has left
 * our memory. */
void shm_see_off(shm_guest *guest);

#endif
