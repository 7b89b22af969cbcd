/* Moving device memory through pinned buffers, for transports in which a processor does the rest.
 *
 * A thread borrows a conveyor, a ring of chunks, for one call. While the transport works on one
 * chunk, the device works on the next. No copy outlives the call, so a slow peer holds no buffer,
 * and cancelling and unregistering need not know of staging. */
#ifndef MW_ENGINE_STAGING_H
#define MW_ENGINE_STAGING_H

#include <moonwire/transport.h>

#include <pthread.h>

typedef struct mw_conveyor mw_conveyor;

typedef struct mw_staging {
    pthread_mutex_t setup_lock;
    mw_memory pinned; /* `device` is NULL until it exists */
    mw_conveyor *conveyors;

    pthread_mutex_t lock;
    pthread_cond_t returned;
    mw_conveyor *idle;
} mw_staging;

void mw_staging_init(mw_staging *staging);
void mw_staging_destroy(mw_staging *staging);

/* On registering device memory. Pinning may wait for the device, and so must not be left until a
 * stream is waiting for a transfer. */
mw_status mw_staging_prepare(mw_staging *staging, const mw_memory *memory);

/* For mw_transport_host. */
mw_status mw_core_stage(mw_core *core, mw_stage *order);

#endif
