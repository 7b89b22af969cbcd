/* Memory for the entries of transfers, reused so that a steady load allocates nothing. */
#ifndef MW_ENGINE_STORAGE_H
#define MW_ENGINE_STORAGE_H

#include "base/loop.h"

#include <stdatomic.h>

/* A transfer slot's. It may still be there for the slot's next transfer. */
typedef struct mw_storage {
    void *bytes;
    size_t capacity;
    bool kept;
} mw_storage;

/* An engine's. Small storage stays with its slot, up to a total. Of huge storage, whose page
 * faults would cost more than its transfer, one block is kept while such transfers keep coming. */
typedef struct mw_storage_pool {
    mw_loop *control;
    atomic_size_t kept_bytes;
    _Atomic(size_t *) spare; /* its first word is its capacity */
    _Atomic int64_t spared_at;
    mw_task watch_spare;
    mw_ticker expire_spare;
} mw_storage_pool;

void mw_storage_pool_init(mw_storage_pool *pool, mw_loop *control);

/* After the control thread has ended. */
void mw_storage_pool_destroy(mw_storage_pool *pool);

/* The old contents are lost. False if there is no memory. */
bool mw_storage_reserve(mw_storage_pool *pool, mw_storage *storage, size_t bytes);

/* When its transfer is released. */
void mw_storage_release(mw_storage_pool *pool, mw_storage *storage);

void mw_storage_free(mw_storage_pool *pool, mw_storage *storage);

#endif
