#include "bench/histogram.h"

#include <time.h>

/* Each power of two is divided into this many buckets. */
#define STEPS (UINT64_C(1) << HISTOGRAM_STEP_BITS)

int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

void histogram_add(histogram *durations, int64_t nanoseconds)
{
    uint64_t value = (uint64_t)nanoseconds;
    unsigned shift = 0;
    while (value >> shift >= 2 * STEPS)
        shift++;
    durations->counts[shift * STEPS + (value >> shift)]++;
    durations->total++;
}

void histogram_merge(histogram *into, const histogram *from)
{
    for (unsigned bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++)
        into->counts[bucket] += from->counts[bucket];
    into->total += from->total;
}

static double middle_of(uint64_t bucket)
{
    uint64_t shift = bucket < 2 * STEPS ? 0 : bucket / STEPS - 1;
    uint64_t lowest = (bucket - shift * STEPS) << shift;
    return (double)lowest + (double)((UINT64_C(1) << shift) - 1) / 2;
}

double histogram_percentile_us(const histogram *durations, unsigned percent)
{
    uint64_t rank = (durations->total * percent + 99) / 100;
    uint64_t seen = 0;
    for (unsigned bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
        seen += durations->counts[bucket];
        if (seen >= rank)
            return middle_of(bucket) / 1000;
    }
    return 0;
}
