/* Usage: bench_scale SUBJECT PROTOCOL COUNT */
#include "driver.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

static const struct {
    const char *name;
    void (*measure)(const char *protocol, size_t count);
} subjects[] = {
    {"entries", measure_entries},
    {"regions", measure_regions},
    {"allocations", measure_allocations},
    {"peers", measure_peers},
    {"ranks", measure_ranks},
};

static void allow_most_descriptors(void)
{
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
}

int main(int argc, char **argv)
{
    size_t count = argc == 4 ? strtoull(argv[3], NULL, 10) : 0;
    for (size_t i = 0; count > 1 && i < sizeof subjects / sizeof *subjects; i++) {
        if (strcmp(argv[1], subjects[i].name) != 0)
            continue;
        allow_most_descriptors();
        subjects[i].measure(argv[2], count);
        return EXIT_SUCCESS;
    }
    fputs("usage: bench_scale entries|regions|allocations|peers|ranks PROTOCOL COUNT\n", stderr);
    return EXIT_FAILURE;
}
