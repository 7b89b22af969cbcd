#include "model/runtime.h"

#include "model/memory.h"
#include "model/queue.h"

#include <search.h>
#include <stdlib.h>

_Thread_local thread_state this_thread;
pthread_mutex_t model_lock = PTHREAD_MUTEX_INITIALIZER;
int device_count;
long live_objects;

static enum { UNUSED, STARTED, FORKED } stage;
static uint64_t enabled_peers[MAX_DEVICES];

void *record_new(size_t bytes)
{
    void *record = calloc(1, bytes);
    require(record, "the simulator needs more memory");
    return record;
}

void tree_add(tree *index, void *record)
{
    require(tsearch(record, &index->root, index->compare), "the simulator needs more memory");
}

void tree_remove(tree *index, const void *record)
{
    tdelete(record, &index->root, index->compare);
}

void *tree_find(const tree *index, const void *key)
{
    void **node = tfind(key, &index->root, index->compare);
    return node ? *node : NULL;
}

static void disable_in_child(void)
{
    stage = FORKED;
    /* A thread that the child lacks may have held it. */
    model_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void start(void)
{
    const char *setting = getenv("SIM_GPU_DEVICES");
    char *end = NULL;
    long count = strtol(setting && *setting ? setting : "2", &end, 10);
    require(!*end && count >= 0 && count <= MAX_DEVICES, "SIM_GPU_DEVICES must be 0 to 64");
    device_count = (int)count;
    stage = STARTED;
    pthread_atfork(NULL, NULL, disable_in_child);
    if (device_count > 0) {
        arena_start();
        queues_start();
    }
}

status runtime_enter(void)
{
    pthread_mutex_lock(&model_lock);
    if (stage == UNUSED)
        start();
    if (stage == FORKED)
        return API(ErrorInitializationError);
    return device_count > 0 ? OK : API(ErrorNoDevice);
}

status device_select(int device)
{
    if (!device_exists(device))
        return INVALID_DEVICE;
    this_thread.device = device;
    this_thread.has_context = true;
    return OK;
}

status device_enable_peer(int peer)
{
    if (!device_exists(peer) || peer == this_thread.device)
        return INVALID_DEVICE;
    uint64_t bit = UINT64_C(1) << peer;
    if (enabled_peers[this_thread.device] & bit)
        return API(ErrorPeerAccessAlreadyEnabled);
    enabled_peers[this_thread.device] |= bit;
    return OK;
}
