#include "base/striped_lock.h"

#include <stdatomic.h>

static pthread_rwlock_t *own_stripe(mw_striped_lock *lock)
{
    static atomic_uint threads_seen;
    static _Thread_local unsigned thread_number;
    if (thread_number == 0)
        thread_number = atomic_fetch_add(&threads_seen, 1) % MW_LOCK_STRIPES + 1;
    return &lock->stripes[thread_number - 1].lock;
}

void mw_striped_lock_init(mw_striped_lock *lock)
{
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    /* By default, busy readers would starve a writer. */
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    for (int i = 0; i < MW_LOCK_STRIPES; i++)
        pthread_rwlock_init(&lock->stripes[i].lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

void mw_striped_lock_destroy(mw_striped_lock *lock)
{
    for (int i = 0; i < MW_LOCK_STRIPES; i++)
        pthread_rwlock_destroy(&lock->stripes[i].lock);
}

void mw_read_lock(mw_striped_lock *lock)
{
    pthread_rwlock_rdlock(own_stripe(lock));
}

void mw_read_unlock(mw_striped_lock *lock)
{
    pthread_rwlock_unlock(own_stripe(lock));
}

void mw_write_lock(mw_striped_lock *lock)
{
    for (int i = 0; i < MW_LOCK_STRIPES; i++)
        pthread_rwlock_wrlock(&lock->stripes[i].lock);
}

void mw_write_unlock(mw_striped_lock *lock)
{
    for (int i = MW_LOCK_STRIPES - 1; i >= 0; i--)
        pthread_rwlock_unlock(&lock->stripes[i].lock);
}
