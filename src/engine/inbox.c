#include "engine/inbox.h"

#include "base/error.h"
#include "engine/core.h"

#include <stdlib.h>

/* One allocation, which the caller frees through the pointer to its first member. */
typedef struct letter {
    mw_notification notification;
    mw_list node;
    _Alignas(max_align_t) char contents[]; /* the data, the sender and the label, each with a NUL */
} letter;

void mw_inbox_init(mw_inbox *inbox)
{
    pthread_mutex_init(&inbox->lock, NULL);
    mw_list_init(&inbox->letters);
}

void mw_inbox_destroy(mw_inbox *inbox)
{
    mw_list_for_each (node, &inbox->letters)
        free(mw_container_of(node, letter, node));
    pthread_mutex_destroy(&inbox->lock);
}

static letter *write_letter(const mw_notification *given)
{
    size_t bytes = given->bytes;
    size_t sender_size = strlen(given->sender) + 1;
    size_t label_size = strlen(given->label) + 1;
    letter *written = malloc(sizeof *written + bytes + 1 + sender_size + label_size);
    if (!written)
        return NULL;
    char *texts = written->contents + bytes + 1;
    written->contents[bytes] = '\0';
    written->notification = (mw_notification){
        .sender = memcpy(texts, given->sender, sender_size),
        .data = memcpy(written->contents, given->data, bytes),
        .bytes = bytes,
        .label = memcpy(texts + sender_size, given->label, label_size),
    };
    return written;
}

mw_status mw_inbox_deliver(mw_core *core, const mw_notification *notification)
{
    mw_inbox *inbox = &core->inbox;
    size_t bytes = notification->bytes;
    if (bytes > MW_MAX_NOTIFICATION_BYTES || strlen(notification->label) > MW_MAX_LABEL_BYTES)
        return MW_ERR_LIMIT;
    letter *fresh = write_letter(notification);
    if (!fresh)
        return MW_ERR_NO_MEMORY;
    pthread_mutex_lock(&inbox->lock);
    bool fits = inbox->count < (size_t)core->settings.max_notifications &&
                inbox->bytes + bytes <= (size_t)core->settings.notification_memory;
    if (fits) {
        mw_list_append(&inbox->letters, &fresh->node);
        inbox->count++;
        inbox->bytes += bytes;
    }
    pthread_mutex_unlock(&inbox->lock);
    if (!fits) {
        free(fresh);
        return MW_ERR_QUEUE_FULL;
    }
    mw_bell_ring(&inbox->arrived);
    mw_bell_ring(core->write_arrived);
    mw_core_signal(core);
    return MW_OK;
}

typedef struct collection {
    mw_core *core;
    letter *taken;
} collection;

static bool try_to_take(void *context)
{
    collection *collector = context;
    mw_inbox *inbox = &collector->core->inbox;
    pthread_mutex_lock(&inbox->lock);
    mw_list *node = mw_list_pop(&inbox->letters);
    if (node) {
        collector->taken = mw_container_of(node, letter, node);
        inbox->count--;
        inbox->bytes -= collector->taken->notification.bytes;
    }
    pthread_mutex_unlock(&inbox->lock);
    return node || atomic_load(&collector->core->closing);
}

static mw_status take(mw_core *core, int64_t deadline, mw_notification **notification)
{
    if (!notification)
        return mw_fail(MW_ERR_INVALID, "notification is NULL");
    collection collector = {.core = core};
    if (!mw_bell_await(&core->inbox.arrived, try_to_take, &collector, deadline))
        return MW_PENDING;
    if (!collector.taken)
        return mw_fail(MW_ERR_CANCELLED, "the engine was destroyed");
    *notification = &collector.taken->notification;
    return MW_OK;
}

mw_status mw_notification_take(mw_engine engine, int64_t timeout_ms, mw_notification **notification)
{
    mw_core *core = mw_core_enter(engine);
    if (!core)
        return MW_ERR_HANDLE;
    return mw_core_leave(core, take(core, mw_deadline_after(timeout_ms), notification));
}
