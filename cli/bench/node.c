#include "bench/node.h"

#include "cli.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_NUMA_NODES = 1024, MASK_WORD_BITS = 8 * sizeof(unsigned long) };

/* The engine has accepted the location, so it is "cpu" or "cpu:N". */
static bool place_on_node(const node *end, const char *location)
{
    const char *colon = strchr(location, ':');
    if (!colon)
        return true;
    unsigned long numa_node = strtoul(colon + 1, NULL, 10);
    unsigned long mask[MOST_NUMA_NODES / MASK_WORD_BITS] = {0};
    if (numa_node < MOST_NUMA_NODES)
        mask[numa_node / MASK_WORD_BITS] = 1UL << numa_node % MASK_WORD_BITS;
    if (syscall(SYS_mbind, end->buffer, end->bytes, MPOL_BIND, mask, MOST_NUMA_NODES + 1, 0) == 0)
        return true;
    if (errno == EINVAL)
        return complain("--memory=%s: this machine has no such NUMA node", location);
    /* Containers often forbid the call, and a kernel without NUMA has only node 0. */
    return numa_node == 0 || complain("--memory=%s: %s", location, strerror(errno));
}

static bool provide_buffer(node *end, const bench_options *options)
{
    /* Every page gets touched, so overcommitting would end in a kill instead of an error. */
    size_t installed = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    void *buffer = MAP_FAILED;
    if (end->bytes <= installed / (options->mode ? 1 : 2)) {
        if (strcmp(options->allocator, "system") == 0)
            buffer =
                mmap(NULL, end->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        else if (mw_allocate(end->engine, end->bytes, options->memory, &buffer) != MW_OK)
            return complain("%s", mw_last_error());
    }
    if (buffer == MAP_FAILED)
        return complain("no room for a buffer of %zu bytes; lower --buffer_size", end->bytes);
    end->buffer = buffer;
    end->mapped_here = strcmp(options->allocator, "system") == 0;
    return true;
}

static const char *assignment(char text[512], const char *name, const char *value)
{
    snprintf(text, 512, "%s=%s", name, value);
    return text;
}

bool node_start(node *end, const bench_options *options, const char *name, mw_access access)
{
    *end = (node){.bytes = (size_t)options->buffer_size};
    char texts[2][512];
    const char *settings[3] = {0};
    size_t count = 0;
    if (options->device_name && !options->auto_discovery)
        settings[count++] = assignment(texts[0], "nics", options->device_name);
    if (options->nic_priority_matrix && !options->auto_discovery)
        settings[count] = assignment(texts[1], "nic_matrix", options->nic_priority_matrix);
    if (mw_engine_create(&MW_ENGINE_OPTIONS(.name = name, .metadata = options->metadata_server,
                                            .protocol = options->protocol, .settings = settings),
                         &end->engine) != MW_OK)
        return complain("%s", mw_last_error());
    if (!provide_buffer(end, options))
        return false;
    mw_region region = {end->buffer, end->bytes, access, options->memory};
    if (mw_register_batch(end->engine, &region, 1) != MW_OK)
        return complain("%s", mw_last_error());
    return !end->mapped_here || place_on_node(end, options->memory);
}

void node_stop(node *end)
{
    if (end->engine)
        mw_engine_destroy(end->engine);
    if (end->mapped_here)
        munmap(end->buffer, end->bytes);
}
