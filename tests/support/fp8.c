#include "support/fp8.h"

#include <math.h>
#include <string.h>

float bf16_value(uint16_t bits)
{
    uint32_t wide = (uint32_t)bits << 16;
    float value = 0;
    memcpy(&value, &wide, sizeof value);
    return value;
}

uint16_t nearest_bf16(float value)
{
    if (isnan(value))
        return 0x7fc0;
    int exponent = 0;
    frexpf(value, &exponent);
    int last_place = exponent < -125 ? -133 : exponent - 8;
    float rounded = (float)ldexp(nearbyint(ldexp(value, -last_place)), last_place);
    uint32_t bits = 0;
    memcpy(&bits, &rounded, sizeof bits);
    return bits >> 16;
}

uint8_t nearest_fp8(float value)
{
    if (isnan(value))
        return 0x7f;
    int exponent = 0;
    frexp(fmax(fabsf(value), 0x1p-6), &exponent);
    int steps = (int)nearbyint(ldexp(fabsf(value), 4 - exponent)); /* eight to a binade */
    return (signbit(value) ? 0x80 : 0) | ((exponent + 5) * 8 + steps);
}

float quantise_run(uint8_t *codes, const uint16_t *values)
{
    float peak = 1e-4F;
    for (size_t i = 0; i < 128; i++) {
        float magnitude = fabsf(bf16_value(values[i]));
        peak = magnitude > peak || isnan(magnitude) ? magnitude : peak;
    }
    for (size_t i = 0; i < 128; i++)
        codes[i] = nearest_fp8((float)((double)bf16_value(values[i]) * 448 / peak));
    return peak / 448;
}

void add_weighted(float *sums, const uint16_t *row, float weight, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        volatile float product = bf16_value(row[i]) * weight; /* so that it is not fused */
        sums[i] += product;
    }
}
