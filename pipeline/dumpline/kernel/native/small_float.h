/* The bits of the float that equals a smaller one. There are no branches, so that loops over these vectorise. */
#pragma once

#include <stdint.h>
#include <string.h>

/* A float of at most 16 bits with `width` bits after its sign. Magnitudes from `special` up are Inf or NaN. */
static inline uint32_t small_float_bits(int32_t bits, int width, int fraction, int32_t special) {
    int bias = (1 << (width - fraction - 1)) - 1;
    int32_t magnitude = bits & ((1 << width) - 1);
    uint32_t normal = ((uint32_t)magnitude << (23 - fraction)) + ((uint32_t)(127 - bias) << 23);
    float tiny = (float)magnitude * (1.0f / (float)(1 << (bias - 1 + fraction)));
    uint32_t subnormal, is_subnormal = -(uint32_t)(magnitude < 1 << fraction);
    memcpy(&subnormal, &tiny, sizeof subnormal);
    uint32_t sign = (uint32_t)(bits >> width) << 31, non_finite = -(uint32_t)(magnitude >= special) & 0x7F800000;
    return sign | non_finite | (subnormal & is_subnormal) | (normal & ~is_subnormal);
}

static inline uint32_t float16_bits(uint16_t bits) { return small_float_bits(bits, 15, 10, 0x7C00); }
static inline uint32_t bfloat16_bits(uint16_t bits) { return (uint32_t)bits << 16; }
