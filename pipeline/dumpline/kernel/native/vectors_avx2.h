/* The operations of vectors.h in AVX2, FMA and F16C. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,fma,f16c")))
#include "vectors.h"

INLINE Shorts lesser_short(Shorts a, Shorts b) { return (Shorts)_mm256_min_epi16((__m256i)a, (__m256i)b); }
INLINE Shorts greater_short(Shorts a, Shorts b) { return (Shorts)_mm256_max_epi16((__m256i)a, (__m256i)b); }
INLINE Floats lesser_narrow(Floats a, Floats b) { return _mm256_min_ps(a, b); }
INLINE Floats greater_narrow(Floats a, Floats b) { return _mm256_max_ps(a, b); }
INLINE Doubles lesser_wide(Doubles a, Doubles b) { return _mm256_min_pd(a, b); }
INLINE Doubles greater_wide(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }

INLINE Floats magnitudes(Floats x) { return (Floats)((Ints)x & INT32_MAX); }
INLINE Floats add_square_narrow(Floats sum, Floats x) { return _mm256_fmadd_ps(x, x, sum); }
INLINE Doubles add_product(Doubles sum, Doubles a, Doubles b) { return _mm256_fmadd_pd(a, b, sum); }

INLINE __m128i load_16_bytes(const void *address) { return _mm_loadu_si128(address); }

INLINE Doubles load_doubles_narrow(const any_f32 *values) { return _mm256_cvtps_pd((__m128)load_16_bytes(values)); }

INLINE void load_float16(const any_u16 *bits, Floats values[2]) {
    for (size_t part = 0; part < 2; part++) values[part] = _mm256_cvtph_ps(load_16_bytes(bits + part * FLOAT_LANES));
}

INLINE void load_finite_float16(const any_u16 *bits, Floats values[2]) { load_float16(bits, values); }

/* One shuffle puts each of eight bfloat16 in the upper half of a float. An index of -1 gives a zero byte. */
INLINE void load_bfloat16(const any_u16 *bits, Floats values[2]) {
    __m256i order = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706,
                                      -1, 0x0908, -1, 0x0B0A, -1, 0x0D0C, -1, 0x0F0E);
    for (size_t part = 0; part < 2; part++) {
        __m256i twice = _mm256_broadcastsi128_si256(load_16_bytes(bits + part * FLOAT_LANES));
        values[part] = (Floats)_mm256_shuffle_epi8(twice, order);
    }
}

INLINE Shorts squeeze_ints(Ints a, Ints b) { return (Shorts)_mm256_packs_epi32((__m256i)a, (__m256i)b); }
INLINE Bytes squeeze_shorts(Shorts a, Shorts b) { return (Bytes)_mm256_packs_epi16((__m256i)a, (__m256i)b); }
INLINE Shorts ordered(Shorts bits) { return (Shorts)_mm256_sign_epi16((__m256i)(bits & INT16_MAX), (__m256i)bits); }

INLINE Words low_product(Words a, Words b) { return (Words)_mm256_mul_epu32((__m256i)a, (__m256i)b); }

INLINE Words add_product_of_halves(Words sum, Words x) {
    return sum + low_product(x, (Words)_mm256_shuffle_epi32((__m256i)x, _MM_SHUFFLE(2, 3, 0, 1)));
}
