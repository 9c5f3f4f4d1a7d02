/* The vector types, of VECTOR_BYTES each, and the operations that C's vector operators don't cover. One of the
 * vectors_*.h files includes this, after it defines VECTOR_BYTES and TARGET, and then defines the operations. */
#include <string.h>

#include "dtype.h"

#define VECTOR __attribute__((vector_size(VECTOR_BYTES)))
typedef float Floats VECTOR;
typedef double Doubles VECTOR;
typedef int8_t Bytes VECTOR;
typedef int16_t Shorts VECTOR;
typedef int32_t Ints VECTOR;
typedef int64_t Longs VECTOR;
typedef uint64_t Words VECTOR;

enum { SHORT_LANES = VECTOR_BYTES / 2, FLOAT_LANES = VECTOR_BYTES / 4, DOUBLE_LANES = VECTOR_BYTES / 8 };

#define INLINE TARGET static inline __attribute__((always_inline))

/* Where a lane holds NaN, these may give either operand. */
INLINE Shorts lesser_short(Shorts a, Shorts b);
INLINE Shorts greater_short(Shorts a, Shorts b);
INLINE Floats lesser_narrow(Floats a, Floats b);
INLINE Floats greater_narrow(Floats a, Floats b);
INLINE Doubles lesser_wide(Doubles a, Doubles b);
INLINE Doubles greater_wide(Doubles a, Doubles b);

INLINE Floats magnitudes(Floats x);
/* These may round once or twice. */
INLINE Floats add_square_narrow(Floats sum, Floats x);
INLINE Doubles add_product(Doubles sum, Doubles a, Doubles b);

INLINE Doubles load_doubles_narrow(const any_f32 *values);
/* Each gives SHORT_LANES values, in order. A zero may lose its sign. */
INLINE void load_float16(const any_u16 *bits, Floats values[2]);
INLINE void load_bfloat16(const any_u16 *bits, Floats values[2]);
/* As load_float16, but it may give anything for a NaN or an Inf. */
INLINE void load_finite_float16(const any_u16 *bits, Floats values[2]);

/* The lanes of both at half the width, in a fixed order. A value that doesn't fit becomes the nearest that does. */
INLINE Shorts squeeze_ints(Ints a, Ints b);
INLINE Bytes squeeze_shorts(Shorts a, Shorts b);
/* 16-bit floats as integers that have the same order and sign: the magnitude's bits, negated for a negative value. */
INLINE Shorts ordered(Shorts bits);

/* The product of the low 32 bits of each lane. */
INLINE Words low_product(Words a, Words b);
/* Adds the product of each lane's two halves. */
INLINE Words add_product_of_halves(Words sum, Words x);

INLINE Words load_words(const void *address) {
    Words x;
    memcpy(&x, address, sizeof x);
    return x;
}
