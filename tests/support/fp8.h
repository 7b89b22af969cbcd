/* What dispatch and combine should compute, worked out from the values that the formats can hold
 * and not from their bits. */
#ifndef TESTS_SUPPORT_FP8_H
#define TESTS_SUPPORT_FP8_H

#include <stddef.h>
#include <stdint.h>

float bf16_value(uint16_t bits);

/* Ties go to the even code. Neither gives a NaN a sign. */
uint16_t nearest_bf16(float value);
uint8_t nearest_fp8(float value);

/* Of 128 values. Gives the scale. */
float quantise_run(uint8_t *codes, const uint16_t *values);

void add_weighted(float *sums, const uint16_t *row, float weight, size_t count);

#endif
