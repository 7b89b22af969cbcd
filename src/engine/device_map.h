/* Which of an engine's addresses are not the processor's to touch. A range stays in it until its
 * unregistration is complete, since transfers use it until then. */
#ifndef MW_ENGINE_DEVICE_MAP_H
#define MW_ENGINE_DEVICE_MAP_H

#include "base/region_tree.h"
#include "base/striped_lock.h"

#include <moonwire/transport.h>

#include <stdatomic.h>

typedef struct mw_device_map {
    atomic_size_t count; /* so that an engine with none takes no lock */
    mw_striped_lock lock;
    mw_region_tree ranges;
    uint64_t last_serial;
} mw_device_map;

void mw_device_map_init(mw_device_map *map);
void mw_device_map_destroy(mw_device_map *map);

/* NULL if memory ran out. */
mw_registration *mw_device_map_add(mw_device_map *map, const mw_memory *memory);
void mw_device_map_remove(mw_device_map *map, mw_registration *range);

/* For mw_transport_host. */
void mw_core_locate(mw_core *core, uint64_t address, mw_stretch *stretch);
bool mw_core_is_on_device(mw_core *core, const mw_entry *spans, uint32_t count);

#endif
