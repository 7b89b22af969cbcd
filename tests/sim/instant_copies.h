/* The least that a device needs for staging: streams that have finished as soon as they are given
 * work. Its owner adds `identify` and `copy`. */
#ifndef TESTS_SIM_INSTANT_COPIES_H
#define TESTS_SIM_INSTANT_COPIES_H

#include <moonwire/device.h>

#include <stdlib.h>

static inline const char *instant_allocate(int index, uint64_t bytes, void **memory)
{
    (void)index;
    *memory = malloc(bytes);
    return *memory ? NULL : "out of memory";
}

static inline const char *instant_create(int index, void **object)
{
    return instant_allocate(index, 1, object);
}

static inline void instant_release(int index, void *object)
{
    (void)index;
    free(object);
}

static inline const char *instant_record(int index, void *event, void *stream)
{
    (void)index, (void)event, (void)stream;
    return NULL;
}

static inline const char *instant_wait(int index, void *object)
{
    return instant_record(index, object, NULL);
}

#define INSTANT_DEVICE_OPS                                                                         \
    .size = sizeof(mw_device_ops), .version = MW_DEVICE_VERSION,                                   \
    .allocate_pinned = instant_allocate, .release_pinned = instant_release,                        \
    .stream_create = instant_create, .stream_destroy = instant_release,                            \
    .stream_wait = instant_wait, .event_create = instant_create, .event_destroy = instant_release, \
    .event_record = instant_record, .event_wait = instant_wait

#endif
