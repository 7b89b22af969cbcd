#include "transport/shm/ranges.h"

#include <stdlib.h>
#include <string.h>

static size_t count_starting_by(const shm_ranges *ranges, uint64_t address)
{
    size_t low = 0;
    for (size_t high = ranges->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (ranges->items[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool shm_ranges_add(shm_ranges *ranges, shm_range range)
{
    shm_range *items = realloc(ranges->items, (ranges->count + 1) * sizeof *items);
    if (!items)
        return false;
    ranges->items = items;
    size_t place = count_starting_by(ranges, range.start);
    memmove(items + place + 1, items + place, (ranges->count++ - place) * sizeof *items);
    items[place] = range;
    return true;
}

void shm_ranges_remove(shm_ranges *ranges, uint64_t start, const void *value)
{
    shm_range *items = ranges->items;
    for (size_t i = count_starting_by(ranges, start); i-- > 0 && items[i].start == start;) {
        if (items[i].value == value) {
            memmove(items + i, items + i + 1, (--ranges->count - i) * sizeof *items);
            return;
        }
    }
}

const shm_range *shm_ranges_find(const shm_ranges *ranges, uint64_t start, uint64_t length)
{
    size_t count = count_starting_by(ranges, start);
    if (count == 0 || !shm_range_holds(&ranges->items[count - 1], start, length))
        return NULL;
    return &ranges->items[count - 1];
}
