/* Sharing a link's work among threads, for transports in which a processor does the moving.
 *
 * A link has one lane for small transfers, so that they never queue behind bulk, and a few for
 * bulk. Each lane has an I/O thread, but any thread that holds its lock may work it. */
#ifndef MW_TRANSPORT_LANES_H
#define MW_TRANSPORT_LANES_H

#include "base/loop.h"

#include <moonwire/transport.h>

#include <pthread.h>
#include <stdatomic.h>

enum { MW_MAX_BULK_LANES = 16 };

typedef struct mw_lanes mw_lanes;

typedef struct mw_lane {
    mw_lanes *set;
    mw_loop *loop;
    mw_traffic traffic;
    mw_task task;
    atomic_bool wanted;   /* there may be slices to take */
    atomic_bool attended; /* a waiter works the lane, so its I/O thread is left alone */
    atomic_bool busy;
    _Atomic int64_t last_progress;

    pthread_mutex_t lock;
    bool open;
    uint64_t unanswered_bytes;
} mw_lane;

typedef enum mw_turn {
    MW_TURN_TAKE,  /* there may be new slices */
    MW_TURN_POLL,  /* a waiter looks for answers */
    MW_TURN_EVENT, /* the peer has sent something, or has gone */
} mw_turn;

struct mw_lanes {
    /* Under the lane's lock. Does a bounded amount of work, and returns whether anything moved. */
    bool (*take_turn)(mw_lane *lane, mw_turn turn);
    /* Under the lock of an open lane. Has the I/O thread go on from here, unless it is attended. */
    void (*hand_over)(mw_lane *lane);
    const mw_transport_host *host;
    mw_route *route;
    int64_t spin;
    unsigned count;
    mw_lane *lanes[1 + MW_MAX_BULK_LANES]; /* the small one first */
};

void mw_lanes_add(mw_lanes *set, mw_lane *lane, mw_loop *loop);

/* After the lanes have been closed. Waits for their last events and tasks. */
void mw_lanes_destroy(mw_lanes *set);

/* As the ops of the same names, for a link that starts with its mw_lanes. */
void mw_lanes_drive(void *link, mw_traffic traffic, const mw_waiter *waiter);
int64_t mw_lanes_last_progress(void *link);

/* Takes the lock for one turn. */
void mw_lane_work(mw_lane *lane, mw_turn turn);

/* Under the lock. The next slice if the lane is wanted and is within `window` and its share. */
mw_slice *mw_lane_take(mw_lane *lane, uint64_t max_bytes, uint64_t window);

void mw_lane_note_progress(mw_lane *lane, bool busy);

#endif
