/* Random choices that follow from a seed. */
#ifndef TESTS_SOAK_DICE_H
#define TESTS_SOAK_DICE_H

#include "bench/pattern.h"

#include <stdbool.h>

typedef struct dice {
    uint64_t seed, throws;
} dice;

static inline uint64_t any_number(dice *chance)
{
    uint64_t number = 0;
    pattern_fill(&number, chance->seed, sizeof number * chance->throws++, sizeof number);
    return number;
}

static inline uint64_t below(dice *chance, uint64_t bound)
{
    return any_number(chance) % bound;
}

static inline bool one_in(dice *chance, uint64_t times)
{
    return below(chance, times) == 0;
}

/* From 1 to 2 to the power of `bits`, with small numbers as well covered as large ones. */
static inline uint64_t any_magnitude(dice *chance, unsigned bits)
{
    uint64_t bound = UINT64_C(1) << below(chance, bits + 1);
    return one_in(chance, 4) ? bound : 1 + below(chance, bound);
}

#endif
