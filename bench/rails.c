/* The scheduler's own cost and balance, with both engines in one process. Prints JSON.
 *
 * Usage: PROGRAM read|write BLOCK_BYTES BLOCKS SECONDS [ARGUMENTS FOR THE FABRIC...] */
#include "rails.h"

#include "bench/histogram.h"

#include <moonwire/moonwire.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

static void check(mw_status status)
{
    if (status != MW_OK) {
        fprintf(stderr, "bench_rails: %s\n", mw_last_error());
        exit(EXIT_FAILURE);
    }
}

static mw_peer connect_engines(const char *protocol, mw_engine engines[2], void *memory,
                               size_t bytes)
{
    mw_engine_info info = MW_ENGINE_INFO;
    for (int i = 0; i < 2; i++) {
        check(mw_engine_create(&MW_ENGINE_OPTIONS(.protocol = protocol), &engines[i]));
        check(mw_register(engines[i], memory, bytes, MW_READ_WRITE));
    }
    check(mw_engine_query(engines[1], &info));
    mw_peer peer = 0;
    check(mw_peer_open(engines[0], info.name, &peer));
    return peer;
}

static uint64_t repeat(mw_engine engine, const mw_request *request, double seconds)
{
    uint64_t rounds = 0;
    for (int64_t end = now_ns() + (int64_t)(seconds * 1e9); now_ns() < end; rounds++)
        check(mw_run(engine, request));
    return rounds;
}

int main(int argc, char **argv)
{
    if (argc < 5) {
        fputs("usage: bench_rails read|write BLOCK_BYTES BLOCKS SECONDS [...]\n", stderr);
        return EXIT_FAILURE;
    }
    size_t block = strtoull(argv[2], NULL, 10);
    size_t count = strtoull(argv[3], NULL, 10);
    char *memory = mmap(NULL, block * count, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    mw_entry *entries = calloc(count, sizeof *entries);
    for (size_t i = 0; i < count; i++) /* backwards at one end, so that none merge */
        entries[i] =
            (mw_entry){memory + i * block, (uintptr_t)memory + (count - 1 - i) * block, block};
    mw_engine engines[2];
    mw_request request = MW_REQUEST(.peer = connect_engines(prepare_fabric(argc - 5, argv + 5),
                                                            engines, memory, block * count),
                                    .op = strcmp(argv[1], "write") == 0 ? MW_WRITE : MW_READ,
                                    .entries = entries, .entry_count = count);
    repeat(engines[0], &request, 0.1);

    int64_t start = now_ns();
    clock_t processor_start = clock();
    double bytes = (double)(repeat(engines[0], &request, strtod(argv[4], NULL)) * block * count);
    double processor_seconds = (double)(clock() - processor_start) / CLOCKS_PER_SEC;
    printf("{\"throughput_gb_s\": %g, \"slices_per_core_second\": %g}\n",
           bytes / (double)(now_ns() - start),
           bytes / (double)(block < 65536 ? block : 65536) / processor_seconds);
    free(entries);
    return mw_engine_destroy(engines[0]) != MW_OK || mw_engine_destroy(engines[1]) != MW_OK;
}
