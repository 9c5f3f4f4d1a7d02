/* Turns elements into floats or doubles. Included by loops_common.h.
 * The loops have no branches, so that the compiler vectorises them. */
#include <float.h>
#include <math.h>

#include "loops.h"
#include "small_float.h"

/* Converts whole vectors of float16 or bfloat16, and returns how many elements those were. */
INLINE size_t decode_vectors(DtypeId dtype, const uint8_t *data, size_t n, Scratch *scratch) {
    size_t i = 0;
#pragma GCC unroll 2
    for (; i + SHORT_LANES <= n; i += SHORT_LANES) {
        Floats *values = (Floats *)(scratch->narrow + i);
        if (dtype == FLOAT16) load_float16((const any_u16 *)data + i, values);
        if (dtype == BFLOAT16) load_bfloat16((const any_u16 *)data + i, values);
    }
    return i;
}

TARGET static inline double complex64_magnitude(double real, double imag) { return sqrt(real * real + imag * imag); }

TARGET static inline double complex128_magnitude(double real, double imag) {
    if (!isfinite(real) || !isfinite(imag)) return fabs(real) + fabs(imag);
    /* Finite parts are no fault, so a magnitude beyond float64 is held at its largest value. */
    double magnitude = hypot(real, imag);
    return magnitude < DBL_MAX ? magnitude : DBL_MAX;
}

#define CONVERT(From, To, expression)           \
    {                                           \
        const From *in = (const From *)data;    \
        To *out = (To *)scratch;                \
        for (; i < n; i++) out[i] = expression; \
        return scratch;                         \
    }

TARGET static const void *decode(DtypeId dtype, const uint8_t *restrict data, size_t n, Scratch *restrict scratch) {
    size_t i = 0;
    if (dtype == FLOAT16) i = decode_vectors(FLOAT16, data, n, scratch);
    if (dtype == BFLOAT16) i = decode_vectors(BFLOAT16, data, n, scratch);
    switch (dtype) {
        case FLOAT32:
        case FLOAT64: break;
        case FLOAT16: CONVERT(any_u16, any_u32, float16_bits(in[i]))
        case BFLOAT16: CONVERT(any_u16, any_u32, bfloat16_bits(in[i]))
        case FLOAT8_E4M3FN: CONVERT(uint8_t, any_u32, small_float_bits(in[i], 7, 3, 0x7F))
        case FLOAT8_E5M2: CONVERT(uint8_t, any_u32, small_float_bits(in[i], 7, 2, 0x7C))
        case INT8: CONVERT(int8_t, any_f32, in[i])
        case INT16: CONVERT(any_i16, any_f32, in[i])
        case INT32: CONVERT(any_i32, any_f64, in[i])
        case INT64: CONVERT(any_i64, any_f64, (double)in[i])
        case BOOL8:
        case UINT8: CONVERT(uint8_t, any_f32, in[i])
        case UINT16: CONVERT(any_u16, any_f32, in[i])
        case UINT32: CONVERT(any_u32, any_f64, in[i])
        case UINT64: CONVERT(any_u64, any_f64, (double)(uint32_t)(in[i] >> 32) * 0x1p32 + (double)(uint32_t)in[i])
        case COMPLEX64: CONVERT(any_f32, any_f64, complex64_magnitude(in[2 * i], in[2 * i + 1]))
        case COMPLEX128: CONVERT(any_f64, any_f64, complex128_magnitude(in[2 * i], in[2 * i + 1]))
    }
    return data;
}

TARGET static void integer_range(const uint8_t *data, size_t n, uint64_t flip, int64_t range[2]) {
    int64_t least = range[0], greatest = range[1];
    for (size_t i = 0; i < n; i++) {
        int64_t value = (int64_t)(((const any_u64 *)data)[i] ^ flip);
        least = value < least ? value : least;
        greatest = value > greatest ? value : greatest;
    }
    range[0] = least;
    range[1] = greatest;
}
