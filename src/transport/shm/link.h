/* The initiator's side of a peer on this machine. */
#ifndef MW_SHM_LINK_H
#define MW_SHM_LINK_H

#include "transport/shm/shm.h"

/* One connection's shared memory. Leases keep it alive after the link has been reset. */
typedef struct shm_connection {
    atomic_uint references;
    int socket;
    mw_mapping area, presence;
    pid_t process;
    uint64_t token;
    bool direct;               /* both ends allow it */
    atomic_int pull_errors[2]; /* for reads and for writes; 0 while pulling works */

    pthread_mutex_t asking; /* one ask at a time */
    unsigned asks;
    pthread_rwlock_t views_lock;
    shm_ranges views;
    struct view **by_number; /* of their grants; NULL where there is none */
    unsigned number_count;
} shm_connection;

static inline shm_area *shm_area_of(const shm_connection *connection)
{
    return connection->area.address;
}

static inline atomic_int *shm_pull_error(shm_connection *connection, mw_op op)
{
    return &connection->pull_errors[op == MW_WRITE];
}

typedef struct shm_lane {
    mw_lane base;
    const shm_transport *shm;
    shm_connection *connection;
    shm_ring *ring;
    mw_watch watch;
    unsigned requested, answered;
    struct {
        mw_slice *slice;
        shm_method method;
    } pending[SHM_SLOTS];
} shm_lane;

/* views.c */
shm_connection *shm_connection_create(void);
void shm_connection_release(shm_connection *connection);

/* Maps the grants that wait in the socket, and unmaps those that were revoked. False if the
 * socket has closed. */
bool shm_update_views(shm_connection *connection);

/* Copies the slice if all of it lies in memory that we have mapped and may still use. */
bool shm_copy_through_views(shm_lane *lane, const mw_slice *slice);

mw_status shm_lease(shm_connection *connection, const mw_entry *range, mw_access access,
                    int64_t deadline, void **lease, void **pointer);

/* requests.c */
bool shm_take_turn(mw_lane *base, mw_turn turn);
void shm_hand_over(mw_lane *base);

/* Under the lane's lock, once the connection is marked abandoned. */
void shm_close_lane(shm_lane *lane);

#endif
