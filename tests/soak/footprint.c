#include "soak/footprint.h"

#include "soak/cluster.h"
#include "soak/node.h"

enum { QUIET_WATCHES = 50 };

static const char *const resource_names[RESOURCES] = {"descriptors", "threads", "KiB of heap",
                                                      "KiB resident"};

static size_t resident_kib(pid_t process)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/statm", process);
    FILE *file = fopen(text, "re");
    if (!file || !fgets(text, sizeof text, file))
        give_up("cannot read the size of process %d", process);
    fclose(file);
    return strtoull(strchr(text, ' '), NULL, 10) * (size_t)getpagesize() / KIB;
}

static footprint measure(void)
{
    footprint now;
    cluster_watch();
    for (unsigned i = 0; i < LASTING_NODES; i++) {
        now.amounts[i][DESCRIPTORS] = count_in_proc(cluster_process(i), "fd");
        now.amounts[i][THREADS] = count_in_proc(cluster_process(i), "task");
        now.amounts[i][HEAP_KIB] = shared->nodes[i].heap_bytes / KIB;
        now.amounts[i][RESIDENT_KIB] = resident_kib(cluster_process(i));
    }
    return now;
}

footprint footprint_at_rest(void)
{
    footprint last = measure();
    for (unsigned quiet = 0; quiet < QUIET_WATCHES; quiet++) {
        footprint now = measure();
        for (unsigned i = 0; i < LASTING_NODES; i++) {
            if (now.amounts[i][DESCRIPTORS] != last.amounts[i][DESCRIPTORS] ||
                now.amounts[i][THREADS] != last.amounts[i][THREADS])
                quiet = 0;
        }
        last = now;
    }
    return last;
}

/* Closing takes a while, so only an excess that lasts is a leak. */
static void await_fit(const footprint *baseline, const size_t allowances[RESOURCES])
{
    patience waiter = {0};
    footprint now = measure();
    for (unsigned i = 0; i < LASTING_NODES; i++) {
        for (resource kind = 0; kind < RESOURCES; kind++) {
            size_t before = baseline->amounts[i][kind];
            for (; now.amounts[i][kind] > before + allowances[kind]; now = measure()) {
                if (has_run_out(&waiter, PATIENCE_MS))
                    give_up("node %u has grown from %zu to %zu %s", i, before, now.amounts[i][kind],
                            resource_names[kind]);
            }
        }
    }
}

/* An engine remembers up to 8,192 peers that have gone, in under 1 KiB each. A restart adds one. */
static size_t heap_allowance_kib(void)
{
    size_t remembered = shared->tallies[RESTARTS];
    return 1024 + (remembered < 8192 ? remembered : 8192);
}

footprint footprint_check_apart(const footprint *baseline)
{
    size_t heap = heap_allowance_kib();
    /* malloc keeps pages that have been freed. */
    await_fit(baseline, (size_t[RESOURCES]){[HEAP_KIB] = heap, [RESIDENT_KIB] = heap + 16 * KIB});
    return footprint_at_rest();
}

void footprint_check_connected(const footprint *baseline)
{
    size_t links = (size_t)2 * (NODES - 1);
    size_t heap = heap_allowance_kib() + links * KIB;
    await_fit(baseline, (size_t[RESOURCES]){[DESCRIPTORS] = links * (SHM_THREADS + 4),
                                            [HEAP_KIB] = heap,
                                            [RESIDENT_KIB] = heap + links * 16 * KIB});
}

void footprint_print(const footprint *first, const footprint *last)
{
    for (unsigned i = 0; i < LASTING_NODES; i++) {
        printf("node %u:", i);
        for (resource kind = 0; kind < RESOURCES; kind++)
            printf(" %zu to %zu %s%s", first->amounts[i][kind], last->amounts[i][kind],
                   resource_names[kind], kind + 1 < RESOURCES ? "," : "\n");
    }
}
