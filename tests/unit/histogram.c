#include "bench/histogram.h"
#include "support/check.h"

TEST(percentiles_are_within_half_a_percent)
{
    static histogram durations;
    assert_true(histogram_percentile_us(&durations, 50) == 0);
    for (int64_t microseconds = 1; microseconds <= 100000; microseconds++)
        histogram_add(&durations, microseconds * 1000);
    assert_in_range((uint64_t)histogram_percentile_us(&durations, 50), 49750, 50250);
    assert_in_range((uint64_t)histogram_percentile_us(&durations, 99), 98500, 99500);
    histogram_add(&durations, INT64_MAX);
    assert_true(histogram_percentile_us(&durations, 100) > 9e15);
}
