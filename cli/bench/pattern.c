#include "bench/pattern.h"

#include <endian.h>
#include <string.h>

/* SplitMix64, which can jump to any position. */
static uint64_t word_at(uint64_t seed, uint64_t position)
{
    uint64_t word = seed * UINT64_C(0xd1342543de82ef95) + position * UINT64_C(0x9e3779b97f4a7c15);
    word = (word ^ (word >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    word = (word ^ (word >> 27)) * UINT64_C(0x94d049bb133111eb);
    return word ^ (word >> 31);
}

void pattern_fill(void *memory, uint64_t seed, uint64_t offset, size_t length)
{
    uint8_t *at = memory;
    uint64_t end = offset + length;
    while (offset < end) {
        uint64_t word = htole64(word_at(seed, offset / 8));
        if (offset % 8 == 0 && end - offset >= 8) {
            memcpy(at, &word, 8);
            at += 8;
            offset += 8;
        } else {
            *at++ = ((const uint8_t *)&word)[offset++ % 8];
        }
    }
}

void pattern_shuffle(uint32_t *order, uint32_t count, uint64_t seed)
{
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = (uint32_t)(word_at(seed, i) % (i + 1));
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
}
