/* Other processes' allocations, as mapped into this one. Runtimes allow one mapping of each, so all
 * links of all engines share them. Both calls may wait for the device. */
#ifndef MW_GPU_IPC_MAPPINGS_H
#define MW_GPU_IPC_MAPPINGS_H

#include "base/list.h"

#include <moonwire/device.h>

typedef struct ipc_mapping {
    mw_list node;
    const mw_device_ops *device;
    int index;
    unsigned users;
    mw_ipc_handle handle;
    void *base;
} ipc_mapping;

/* NULL on failure, with the message set. */
ipc_mapping *ipc_mapping_open(const mw_device_ops *device, int index, const mw_ipc_handle *handle);
void ipc_mapping_close(ipc_mapping *mapping);

/* Whether such a call has long been waiting, perhaps for a stream that waits for a transfer. */
bool ipc_mappings_are_stuck(void);

#endif
