/* The operations of vectors.h in plain C, for processors that have neither NEON nor SSE2. */
#include "small_float.h"

#define VECTOR_BYTES 16
#define TARGET
#include "vectors.h"

#define CHOOSE(name, Vector, Mask, comparison)                   \
    INLINE Vector name(Vector a, Vector b) {                     \
        Mask first = (Mask)(a comparison b);                     \
        return (Vector)(((Mask)a & first) | ((Mask)b & ~first)); \
    }

CHOOSE(lesser_short, Shorts, Shorts, <)
CHOOSE(greater_short, Shorts, Shorts, >)
CHOOSE(lesser_narrow, Floats, Ints, <)
CHOOSE(greater_narrow, Floats, Ints, >)
CHOOSE(lesser_wide, Doubles, Longs, <)
CHOOSE(greater_wide, Doubles, Longs, >)

INLINE Floats magnitudes(Floats x) { return (Floats)((Ints)x & INT32_MAX); }
INLINE Floats add_square_narrow(Floats sum, Floats x) { return sum + x * x; }
INLINE Doubles add_product(Doubles sum, Doubles a, Doubles b) { return sum + a * b; }

INLINE Doubles load_doubles_narrow(const any_f32 *values) { return (Doubles){values[0], values[1]}; }

INLINE void load_float16(const any_u16 *bits, Floats values[2]) {
    for (size_t i = 0; i < SHORT_LANES; i++) ((any_u32 *)values)[i] = float16_bits(bits[i]);
}

INLINE void load_finite_float16(const any_u16 *bits, Floats values[2]) { load_float16(bits, values); }

INLINE void load_bfloat16(const any_u16 *bits, Floats values[2]) {
    for (size_t i = 0; i < SHORT_LANES; i++) ((any_u32 *)values)[i] = bfloat16_bits(bits[i]);
}

#define SQUEEZE(name, Narrow, Wide, lanes, most)                          \
    INLINE Narrow name(Wide a, Wide b) {                                  \
        Narrow both = {0};                                                \
        for (size_t lane = 0; lane < 2 * lanes; lane++) {                 \
            int32_t x = lane < lanes ? a[lane] : b[lane - lanes];         \
            both[lane] = x > most ? most : x < -most - 1 ? -most - 1 : x; \
        }                                                                 \
        return both;                                                      \
    }

SQUEEZE(squeeze_ints, Shorts, Ints, FLOAT_LANES, INT16_MAX)
SQUEEZE(squeeze_shorts, Bytes, Shorts, SHORT_LANES, INT8_MAX)
INLINE Shorts ordered(Shorts bits) { return ((bits & INT16_MAX) ^ bits >> 15) - (bits >> 15); }

INLINE Words low_product(Words a, Words b) { return (a & UINT32_MAX) * (b & UINT32_MAX); }
INLINE Words add_product_of_halves(Words sum, Words x) { return sum + low_product(x, x >> 32); }
