/* A reader-writer lock for data that rarely changes. Each thread reads under a stripe of its own,
 * so readers share no cache line; a writer takes every stripe. Not recursive. */
#ifndef MW_BASE_STRIPED_LOCK_H
#define MW_BASE_STRIPED_LOCK_H

#include "base/common.h"

#include <pthread.h>

enum { MW_LOCK_STRIPES = 16 };

typedef struct mw_striped_lock {
    union {
        pthread_rwlock_t lock;
        char spacing[2 * MW_CACHE_LINE];
    } stripes[MW_LOCK_STRIPES];
} mw_striped_lock;

void mw_striped_lock_init(mw_striped_lock *lock);
void mw_striped_lock_destroy(mw_striped_lock *lock);
void mw_read_lock(mw_striped_lock *lock);
void mw_read_unlock(mw_striped_lock *lock);
void mw_write_lock(mw_striped_lock *lock);
void mw_write_unlock(mw_striped_lock *lock);

#endif
