/* Moonwire: the interface between the engine and a kind of memory, such as a GPU runtime's. */
#ifndef MOONWIRE_DEVICE_H
#define MOONWIRE_DEVICE_H

#include <moonwire/moonwire.h>

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Changes when an existing member changes meaning. New members go at the end, behind `size`. */
#define MW_DEVICE_VERSION 1

typedef struct mw_device_ops mw_device_ops;

/* A registered range and what its device says about it. */
typedef struct mw_memory {
    void *address;
    uint64_t length;
    mw_access access;
    const mw_device_ops *device;
    int index;           /* the GPU or NUMA node; -1 if unknown */
    bool cpu_accessible; /* if not, only the device's own runtime may touch the bytes */
    bool writable;
    int share_fd; /* maps exactly this range, if it is one of mw_allocate()'s; else -1 */
    char bus_id[MW_LABEL_SIZE]; /* the device's PCI address, as sysfs has it; or "" */
} mw_memory;

/* One device of this machine. */
typedef struct mw_place {
    char location[MW_LABEL_SIZE];
    char bus_id[MW_LABEL_SIZE];
} mw_place;

struct mw_device_ops {
    size_t size;
    uint32_t version;
    const char *name; /* the first part of a location: "cpu" in "cpu:0" */
    int rank;         /* of the devices that claim a range, the highest gets it */

    /* Given `address`, `length` and the `index` that the caller named (or -1), fills in `index`,
     * `cpu_accessible` and `writable`. Any thread; may block. Returns NULL if the range is this
     * device's, and otherwise a static string that says why not. */
    const char *(*identify)(mw_memory *memory);

    /* The rest is optional. */

    size_t (*list_places)(mw_place *places, size_t most);
    /* A dma-buf that holds `length` bytes from `start`, and where in it they begin; or -1. */
    int (*export_dma_buf)(const mw_memory *memory, uint64_t start, uint64_t length,
                          uint64_t *offset);
};

#ifdef __cplusplus
}
#endif
#endif
