/* Builds LOOPS for one instruction set. The including file defines PATH_NAME and includes one of vectors_*.h. */
#include "loops_decode.h"
#include "loops_hash.h"

TARGET static inline Doubles add_square_wide(Doubles sum, Doubles x) { return add_product(sum, x, x); }

TARGET static inline double total(Doubles x) {
    double sum = x[0];
    for (size_t lane = 1; lane < sizeof x / sizeof(double); lane++) sum += x[lane];
    return sum;
}

TARGET static inline double greatest_lane(Doubles x) {
    double most = x[0];
    for (size_t lane = 1; lane < DOUBLE_LANES; lane++) most = x[lane] > most ? x[lane] : most;
    return most;
}

TARGET static inline Doubles double_magnitudes(Doubles x) { return (Doubles)((Longs)x & INT64_MAX); }

TARGET static inline Longs is_outside(Doubles distance, Doubles size, Tolerance tolerance) {
    /* A statement of its own, so that no compiler fuses it with the sum and rounds otherwise than NumPy. */
    Doubles relative = tolerance.rtol * size;
    return (Longs)(distance > tolerance.atol + relative);
}

/* Adds up small counts held in lanes of 32 or 64 bits. */
TARGET static inline int64_t total_count(Longs x) {
    int64_t sum = x[0];
    for (size_t lane = 1; lane < sizeof x / sizeof(int64_t); lane++) sum += x[lane];
    return (sum >> 32) + (sum & UINT32_MAX);
}

/* The address may lie past the end of the data, which a prefetch allows. */
static inline __attribute__((always_inline)) void prefetch(Upcoming upcoming, size_t element) {
    __builtin_prefetch((const void *)(upcoming.address + element * upcoming.itemsize));
}

#define NAMED(name) name##_narrow
#define Value any_f32
#define Vector Floats
#define Mask Ints
#include "loops_scan.h"

#include "loops_quick.h"

#define load_doubles_wide load_wide
#define NAMED(name) name##_wide
#define Value any_f64
#define Vector Doubles
#define Mask Longs
#include "loops_scan.h"

static const Loops LOOPS = {
    .name = PATH_NAME,
    .decode = decode,
    .integer_range = integer_range,
    .hash_stripes = hash_stripes,
    .quick_scan = quick_scan,
    .narrow = {scan_narrow, patch_narrow, sum_pairs_narrow, count_outside_narrow},
    .wide = {scan_wide, patch_wide, sum_pairs_wide, count_outside_wide},
};
