/* The benchmark's data and its order of access, both reproducible from a seed. */
#ifndef MOONWIRE_BENCH_PATTERN_H
#define MOONWIRE_BENCH_PATTERN_H

#include <stddef.h>
#include <stdint.h>

/* Writes bytes `offset` to `offset + length` of the seed's endless stream, in which no 8-byte word
 * repeats. */
void pattern_fill(void *memory, uint64_t seed, uint64_t offset, size_t length);

/* Writes the numbers from 0 to `count - 1` in a random order. */
void pattern_shuffle(uint32_t *order, uint32_t count, uint64_t seed);

#endif
