#include "engine/storage.h"

#include "base/common.h"

#include <stdlib.h>
#include <sys/mman.h>

#define SMALLEST ((size_t)256)
#define HUGE_FROM MW_MIB
#define KEPT_LIMIT (4 * MW_MIB)
#define SPARE_LIFETIME (500 * MW_MILLISECOND)

/* Huge storage is mapped by itself, so that freeing it gives it back to the system. */
static void unmap_spare(size_t *spare)
{
    if (spare)
        munmap(spare, *spare);
}

static void watch_spare(mw_task *task)
{
    mw_storage_pool *pool = mw_container_of(task, mw_storage_pool, watch_spare);
    mw_ticker_start(pool->control, &pool->expire_spare);
}

static void expire_spare(mw_ticker *ticker, int64_t now)
{
    mw_storage_pool *pool = mw_container_of(ticker, mw_storage_pool, expire_spare);
    if (now - atomic_load(&pool->spared_at) < SPARE_LIFETIME)
        return;
    unmap_spare(atomic_exchange(&pool->spare, NULL));
    mw_ticker_stop(ticker);
}

void mw_storage_pool_init(mw_storage_pool *pool, mw_loop *control)
{
    pool->control = control;
    mw_task_init(&pool->watch_spare, watch_spare);
    mw_ticker_init(&pool->expire_spare, expire_spare);
}

void mw_storage_pool_destroy(mw_storage_pool *pool)
{
    unmap_spare(atomic_load(&pool->spare));
}

static bool reserve_huge(mw_storage_pool *pool, mw_storage *storage, size_t capacity, size_t needed)
{
    size_t *spare = atomic_exchange(&pool->spare, NULL);
    if (spare && *spare >= needed) {
        *storage = (mw_storage){.bytes = spare, .capacity = *spare};
        return true;
    }
    unmap_spare(spare);
    void *bytes = mmap(NULL, capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return false;
    madvise(bytes, capacity, MADV_HUGEPAGE);
    *storage = (mw_storage){.bytes = bytes, .capacity = capacity};
    return true;
}

bool mw_storage_reserve(mw_storage_pool *pool, mw_storage *storage, size_t bytes)
{
    if (storage->bytes && bytes <= storage->capacity)
        return true;
    mw_storage_free(pool, storage);
    size_t capacity = MW_MAX(bytes + bytes / 4, SMALLEST);
    if (capacity >= HUGE_FROM)
        return reserve_huge(pool, storage, capacity, bytes);

    storage->bytes = malloc(capacity);
    if (!storage->bytes)
        return false;
    storage->capacity = capacity;
    storage->kept = atomic_fetch_add(&pool->kept_bytes, capacity) + capacity <= KEPT_LIMIT;
    if (!storage->kept)
        atomic_fetch_sub(&pool->kept_bytes, capacity);
    return true;
}

void mw_storage_release(mw_storage_pool *pool, mw_storage *storage)
{
    if (storage->capacity < HUGE_FROM) {
        if (!storage->kept)
            mw_storage_free(pool, storage);
        return;
    }
    size_t *spare = storage->bytes;
    *spare = storage->capacity;
    *storage = (mw_storage){0};
    atomic_store(&pool->spared_at, mw_now());
    unmap_spare(atomic_exchange(&pool->spare, spare));
    mw_loop_post(pool->control, &pool->watch_spare);
}

void mw_storage_free(mw_storage_pool *pool, mw_storage *storage)
{
    if (storage->kept)
        atomic_fetch_sub(&pool->kept_bytes, storage->capacity);
    free(storage->bytes); /* never huge: releasing has taken that */
    *storage = (mw_storage){0};
}
