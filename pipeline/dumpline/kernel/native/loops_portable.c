/* The loops in plain C with 16-byte vectors, which GCC and Clang map to NEON, SSE2 or scalar code. */
#include <string.h>

#include "loops.h"
#include "xxh3.h"

#define PATH_NAME "portable"
#define TARGET

typedef float Floats __attribute__((vector_size(16)));
typedef double Doubles __attribute__((vector_size(16)));
typedef int32_t Ints __attribute__((vector_size(16)));
typedef int64_t Longs __attribute__((vector_size(16)));

#define CHOOSE(name, Vector, Mask, comparison)                  \
    static inline Vector name(Vector a, Vector b) {             \
        Mask first = (Mask)(a comparison b);                    \
        return (Vector)(((Mask)a & first) | ((Mask)b & ~first)); \
    }

CHOOSE(lesser_narrow, Floats, Ints, <)
CHOOSE(greater_narrow, Floats, Ints, >)
CHOOSE(lesser_wide, Doubles, Longs, <)
CHOOSE(greater_wide, Doubles, Longs, >)

static inline Doubles load_doubles_narrow(const any_f32 *values) { return (Doubles){values[0], values[1]}; }
static inline Floats add_square_narrow(Floats sum, Floats x) { return sum + x * x; }
static inline Doubles add_square_wide(Doubles sum, Doubles x) { return sum + x * x; }
static inline Doubles add_product(Doubles sum, Doubles a, Doubles b) { return sum + a * b; }

/* Returns how many elements it converted: none, as plain C has no 16-bit floats. */
static inline size_t decode_natively(DtypeId dtype, const uint8_t *data, size_t n, Scratch *scratch) {
    (void)dtype, (void)data, (void)n, (void)scratch;
    return 0;
}

static void hash_stripes(uint64_t lanes[8], const uint8_t *data, size_t stripes, const uint8_t *secret) {
    while (stripes) {
        size_t round = stripes < XXH3_ROUND ? stripes : XXH3_ROUND;
        for (size_t lane = 0; lane < 8; lane++) {
            const any_u64 *words = (const any_u64 *)data + lane, *keys = (const any_u64 *)secret + lane;
            uint64_t products = 0, sum = 0;
            for (size_t stripe = 0; stripe < round; stripe++) {
                uint64_t keyed = words[8 * stripe] ^ keys[stripe];
                products += (keyed & UINT32_MAX) * (keyed >> 32);
                sum += words[8 * stripe];
            }
            lanes[lane] += products;
            lanes[lane ^ 1] += sum;
        }
        if (round < XXH3_ROUND) break;
        const any_u64 *keys = (const any_u64 *)(secret + XXH3_SCRAMBLE_KEY);
        for (size_t lane = 0; lane < 8; lane++) {
            lanes[lane] = (lanes[lane] ^ lanes[lane] >> 47 ^ keys[lane]) * XXH3_PRIME32_1;
        }
        data += round * XXH3_STRIPE;
        stripes -= round;
    }
}

#include "loops_common.h"

const Loops *loops_portable(void) { return &LOOPS; }
