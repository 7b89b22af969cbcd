/* The process's runtime: its lock, its devices, and the tools that the whole model uses. */
#ifndef SIM_GPU_MODEL_RUNTIME_H
#define SIM_GPU_MODEL_RUNTIME_H

#include "dialect.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#pragma GCC visibility push(hidden)

#define API(name) SIM_GPU_NAME(name)
#define OK API(Success)
#define INVALID_VALUE API(ErrorInvalidValue)
#define INVALID_DEVICE API(ErrorInvalidDevice)
#define INVALID_HANDLE API(ErrorInvalidResourceHandle)
#define NO_MEMORY API(ErrorMemoryAllocation)
#define NOT_READY API(ErrorNotReady)

enum { MAX_DEVICES = 64 };

typedef API(Error_t) status;

typedef struct thread_state {
    int device;
    bool has_context;
    bool in_callback;
    status last_error;
} thread_state;

extern _Thread_local thread_state this_thread;

/* Guards the whole model. It is released only to sleep, to move bytes and to run a callback. */
extern pthread_mutex_t model_lock;
extern int device_count;
extern long live_objects;

/* Takes the lock, and starts the runtime if this is its first use. */
status runtime_enter(void);

static inline bool device_exists(int device)
{
    return device >= 0 && device < device_count;
}

status device_select(int device);
status device_enable_peer(int peer);

/* For misuse that hardware would punish silently: prints the rule and aborts. */
static inline void require(bool kept, const char *rule)
{
    if (kept)
        return;
    fprintf(stderr, "simulated GPU: %s\n", rule);
    abort();
}

/* Zeroed memory for the model's own records. */
void *record_new(size_t bytes);

/* A balanced tree of records, in the given order. */
typedef struct tree {
    void *root;
    int (*compare)(const void *left, const void *right);
} tree;

void tree_add(tree *index, void *record);
void tree_remove(tree *index, const void *record);
void *tree_find(const tree *index, const void *key);

#pragma GCC visibility pop

#endif
