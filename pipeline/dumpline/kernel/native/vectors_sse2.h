/* The operations of vectors.h in SSE2, which every x86-64 processor has. */
#include <emmintrin.h>

#define VECTOR_BYTES 16
#define TARGET
#include "vectors.h"

enum { FLOAT16_EXPONENT = 0x7C00, BFLOAT16_EXPONENT = 0x7F80 };

INLINE Shorts lesser_short(Shorts a, Shorts b) { return (Shorts)_mm_min_epi16((__m128i)a, (__m128i)b); }
INLINE Shorts greater_short(Shorts a, Shorts b) { return (Shorts)_mm_max_epi16((__m128i)a, (__m128i)b); }
INLINE Floats lesser_narrow(Floats a, Floats b) { return _mm_min_ps(a, b); }
INLINE Floats greater_narrow(Floats a, Floats b) { return _mm_max_ps(a, b); }
INLINE Doubles lesser_wide(Doubles a, Doubles b) { return _mm_min_pd(a, b); }
INLINE Doubles greater_wide(Doubles a, Doubles b) { return _mm_max_pd(a, b); }

INLINE Floats magnitudes(Floats x) { return (Floats)((Ints)x & INT32_MAX); }
INLINE Floats add_square_narrow(Floats sum, Floats x) { return sum + x * x; }
INLINE Doubles add_product(Doubles sum, Doubles a, Doubles b) { return sum + a * b; }

INLINE Doubles load_doubles_narrow(const any_f32 *values) {
    return _mm_cvtps_pd((__m128)_mm_loadl_epi64((const void *)values));
}

/* The floats whose bits have these lower and upper halves. */
INLINE void join(Shorts lower, Shorts upper, Floats values[2]) {
    values[0] = (Floats)_mm_unpacklo_epi16((__m128i)lower, (__m128i)upper);
    values[1] = (Floats)_mm_unpackhi_epi16((__m128i)lower, (__m128i)upper);
}

/* A subnormal is given the smallest normal exponent, and the leading 1 that this implies is then subtracted. Scaling a
 * subnormal float would take fewer steps, but many processors multiply those a hundred times more slowly. */
INLINE void load_finite_float16(const any_u16 *bits, Floats values[2]) {
    enum { REBIAS = (127 - 15) << 7, SMALLEST_NORMAL = REBIAS + (1 << 7) };
    Shorts x = (Shorts)load_words(bits), magnitude = x & INT16_MAX, rebiased = (magnitude >> 3) + REBIAS;
    Shorts normal = (Shorts)_mm_cmpgt_epi16((__m128i)magnitude, _mm_set1_epi16(0x3FF));
    Shorts leading_one = (Shorts)_mm_andnot_si128((__m128i)normal, _mm_set1_epi16(SMALLEST_NORMAL)) | (x ^ magnitude);
    Floats implied[2];
    join((Shorts)_mm_slli_epi16((__m128i)x, 13), rebiased | leading_one, values);
    join((Shorts){0}, leading_one, implied);
    for (size_t part = 0; part < 2; part++) values[part] -= implied[part];
}

INLINE void load_float16(const any_u16 *bits, Floats values[2]) {
    Shorts non_finite = ((Shorts)load_words(bits) & FLOAT16_EXPONENT) == FLOAT16_EXPONENT;
    Floats exponents[2];
    join((Shorts){0}, non_finite & BFLOAT16_EXPONENT, exponents);
    load_finite_float16(bits, values);
    for (size_t part = 0; part < 2; part++) values[part] = _mm_or_ps(values[part], exponents[part]);
}

INLINE void load_bfloat16(const any_u16 *bits, Floats values[2]) {
    join((Shorts){0}, (Shorts)load_words(bits), values);
}

INLINE Shorts squeeze_ints(Ints a, Ints b) { return (Shorts)_mm_packs_epi32((__m128i)a, (__m128i)b); }
INLINE Bytes squeeze_shorts(Shorts a, Shorts b) { return (Bytes)_mm_packs_epi16((__m128i)a, (__m128i)b); }

INLINE Shorts ordered(Shorts bits) {
    return greater_short(bits, (Shorts){0}) - (Shorts)_mm_subs_epu16((__m128i)bits, _mm_set1_epi16(INT16_MIN));
}

INLINE Words low_product(Words a, Words b) { return (Words)_mm_mul_epu32((__m128i)a, (__m128i)b); }

INLINE Words add_product_of_halves(Words sum, Words x) {
    return sum + low_product(x, (Words)_mm_shuffle_epi32((__m128i)x, _MM_SHUFFLE(2, 3, 0, 1)));
}
