/* Which NICs are near which memory: from sysfs, or from a matrix in Mooncake's format. */
#ifndef MW_RAILS_TOPOLOGY_H
#define MW_RAILS_TOPOLOGY_H

#include <moonwire/fabric.h>

#include <jansson.h>

typedef uint32_t rails_set; /* of NICs, a bit for each */

#define rails_for_each_bit(index, set)                                                             \
    for (unsigned rest_of_##index = (set), (index) = 0;                                            \
         rest_of_##index != 0 && ((index) = (unsigned)__builtin_ctz(rest_of_##index), true);       \
         rest_of_##index &= rest_of_##index - 1)

static inline rails_set rails_bit(unsigned index)
{
    return (rails_set)1 << index;
}

static inline rails_set rails_first(unsigned count)
{
    return (rails_set)((UINT64_C(1) << count) - 1);
}

typedef struct rails_reach {
    rails_set near;
    rails_set allowed; /* includes the near ones */
} rails_reach;

typedef struct rails_site {
    char name[MW_NIC_NAME_SIZE];
    char path[256]; /* through the bus's bridges; "" if it is on none */
    int numa_node;
} rails_site;

typedef struct rails_topology {
    const char *sysfs; /* "/sys" */
    json_t *matrix;    /* NULL unless one was given */
    unsigned count;
    rails_site sites[MW_MAX_NICS];
} rails_topology;

void rails_topology_add(rails_topology *topology, const char *name, const char *sysfs_path);

/* These replace the matrix, or leave it and say what is wrong with the new one. The first takes
 * the reference. */
mw_status rails_topology_adopt(rails_topology *topology, json_t *matrix);
mw_status rails_topology_parse(rails_topology *topology, const char *json, size_t bytes);
mw_status rails_topology_load(rails_topology *topology, const char *path);

/* All NICs, or those that the matrix names. */
rails_set rails_topology_members(const rails_topology *topology);

/* `location` is "cpu", "cpu:1" or a device's; `bus_id` is that device's PCI address, or "". */
rails_reach rails_topology_reach(const rails_topology *topology, const char *location,
                                 const char *bus_id);

/* As Mooncake has it, for each NUMA node and for the given devices. NULL if memory ran out. */
json_t *rails_topology_describe(const rails_topology *topology, const mw_place *devices,
                                size_t count);

#endif
