/* The mw_copy() calls under way, which unregistering has to wait for. */
#ifndef MW_ENGINE_COPYING_H
#define MW_ENGINE_COPYING_H

#include "base/list.h"
#include "base/region_tree.h"

#include <moonwire/transport.h>

#include <pthread.h>

typedef struct mw_copies {
    pthread_mutex_t lock; /* taken after that of the regions */
    mw_list running;
} mw_copies;

void mw_copies_init(mw_copies *copies);
void mw_copies_destroy(mw_copies *copies);

/* Until none needs the regions that have been taken out; else MW_ERR_BUSY. */
mw_status mw_copies_await(mw_core *core, const mw_region_tree *leaving, int64_t deadline);

#endif
