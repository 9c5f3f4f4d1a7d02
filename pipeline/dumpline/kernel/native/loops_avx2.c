/* The loops for x86-64 with AVX2, FMA and F16C. Only functions marked TARGET use those, so it loads anywhere. */
#include "loops.h"

#ifndef __x86_64__

const Loops *loops_avx2(void) { return NULL; }

#else

#include <cpuid.h>
#include <immintrin.h>

#include "xxh3.h"

#define PATH_NAME "avx2"
#define TARGET __attribute__((target("avx2,fma,f16c")))

typedef float Floats __attribute__((vector_size(32)));
typedef double Doubles __attribute__((vector_size(32)));
typedef int32_t Ints __attribute__((vector_size(32)));
typedef int64_t Longs __attribute__((vector_size(32)));
typedef uint64_t Words __attribute__((vector_size(32)));

TARGET static inline Floats lesser_narrow(Floats a, Floats b) { return _mm256_min_ps(a, b); }
TARGET static inline Floats greater_narrow(Floats a, Floats b) { return _mm256_max_ps(a, b); }
TARGET static inline Doubles lesser_wide(Doubles a, Doubles b) { return _mm256_min_pd(a, b); }
TARGET static inline Doubles greater_wide(Doubles a, Doubles b) { return _mm256_max_pd(a, b); }
TARGET static inline Floats add_square_narrow(Floats sum, Floats x) { return _mm256_fmadd_ps(x, x, sum); }
TARGET static inline Doubles add_square_wide(Doubles sum, Doubles x) { return _mm256_fmadd_pd(x, x, sum); }
TARGET static inline Doubles add_product(Doubles sum, Doubles a, Doubles b) { return _mm256_fmadd_pd(a, b, sum); }

TARGET static inline Doubles load_doubles_narrow(const any_f32 *values) {
    return _mm256_cvtps_pd((__m128)_mm_loadu_si128((const void *)values));
}

/* One shuffle puts each of eight bfloat16 in the upper half of a float. An index of -1 gives a zero byte. */
TARGET static inline __m256 widen_bfloat16(__m128i halves) {
    __m256i order = _mm256_setr_epi16(-1, 0x0100, -1, 0x0302, -1, 0x0504, -1, 0x0706,
                                      -1, 0x0908, -1, 0x0B0A, -1, 0x0D0C, -1, 0x0F0E);
    return (__m256)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(halves), order);
}

/* Converts whole vectors of float16 or bfloat16, and returns how many elements those were. */
TARGET static inline size_t decode_natively(DtypeId dtype, const uint8_t *data, size_t n, Scratch *scratch) {
    size_t i = 0;
#pragma GCC unroll 4
    for (; i + 8 <= n; i += 8) {
        __m128i halves = _mm_loadu_si128((const void *)(data + 2 * i));
        _mm256_storeu_ps(scratch->narrow + i, dtype == FLOAT16 ? _mm256_cvtph_ps(halves) : widen_bfloat16(halves));
    }
    return i;
}

TARGET static inline Words load_words(const void *address) { return (Words)_mm256_lddqu_si256(address); }

TARGET static inline Words low_product(Words a, Words b) { return (Words)_mm256_mul_epu32((__m256i)a, (__m256i)b); }

TARGET static inline void fold_stripes(Words state[2], const uint8_t *data, size_t stripes, const uint8_t *secret) {
    /* Each word is also added to the neighbouring lane. Summing first needs only one swap at the end. */
    Words sums[2] = {{0}};
#pragma GCC unroll 4
    for (size_t stripe = 0; stripe < stripes; stripe++, data += XXH3_STRIPE, secret += 8) {
        for (size_t half = 0; half < 2; half++) {
            Words words = load_words(data + 32 * half), keyed = words ^ load_words(secret + 32 * half);
            state[half] += low_product(keyed, keyed >> 32);
            sums[half] += words;
        }
    }
    for (size_t half = 0; half < 2; half++) {
        state[half] += (Words)_mm256_shuffle_epi32((__m256i)sums[half], _MM_SHUFFLE(1, 0, 3, 2));
    }
}

TARGET static void hash_stripes(uint64_t lanes[8], const uint8_t *data, size_t stripes, const uint8_t *secret) {
    Words state[2] = {load_words(lanes), load_words(lanes + 4)}, prime = (Words){0} + XXH3_PRIME32_1;
    for (; stripes >= XXH3_ROUND; stripes -= XXH3_ROUND, data += XXH3_ROUND * XXH3_STRIPE) {
        fold_stripes(state, data, XXH3_ROUND, secret);
        for (size_t half = 0; half < 2; half++) {
            Words mixed = state[half] ^ state[half] >> 47 ^ load_words(secret + XXH3_SCRAMBLE_KEY + 32 * half);
            state[half] = low_product(mixed, prime) + (low_product(mixed >> 32, prime) << 32);
        }
    }
    fold_stripes(state, data, stripes, secret);
    _mm256_storeu_si256((void *)lanes, (__m256i)state[0]);
    _mm256_storeu_si256((void *)(lanes + 4), (__m256i)state[1]);
}

#include "loops_common.h"

const Loops *loops_avx2(void) {
    unsigned a, b, c, d, needed = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & needed) != needed) return NULL;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return NULL;
    /* Bits 1 and 2 of XCR0 say that the operating system saves the vector registers. */
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a & 6) == 6 ? &LOOPS : NULL;
}

#endif
