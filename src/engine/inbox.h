/* Notifications that have arrived and wait to be taken. */
#ifndef MW_ENGINE_INBOX_H
#define MW_ENGINE_INBOX_H

#include "base/list.h"
#include "base/thread.h"

#include <moonwire/transport.h>

typedef struct mw_inbox {
    pthread_mutex_t lock;
    mw_list letters;
    size_t count;
    size_t bytes;
    mw_bell arrived;
} mw_inbox;

void mw_inbox_init(mw_inbox *inbox);
void mw_inbox_destroy(mw_inbox *inbox);

/* The status is for the sender; no message is set. */
mw_status mw_inbox_deliver(mw_core *core, const mw_notification *notification);

#endif
