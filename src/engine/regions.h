/* An engine's registered memory. */
#ifndef MW_ENGINE_REGIONS_H
#define MW_ENGINE_REGIONS_H

#include "base/region_tree.h"
#include "base/striped_lock.h"

#include <moonwire/transport.h>

typedef struct mw_regions {
    mw_striped_lock lock;
    mw_region_tree live;
    mw_region_tree withdrawn; /* closed to new work, and waiting for another unregistration */
    size_t count;
    uint64_t last_serial;
} mw_regions;

void mw_regions_init(mw_regions *regions);
void mw_regions_destroy(mw_core *core);

/* As `admit` in mw_transport_host. */
uint32_t mw_regions_admit(mw_regions *regions, mw_op op, const mw_entry *spans, uint32_t count,
                          int8_t *verdicts);

/* Waits until no transport is still carrying out an access that is no longer admitted. */
mw_status mw_regions_fence(mw_core *core, int64_t deadline);

#endif
