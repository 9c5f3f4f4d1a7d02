/* The loops that touch every element. They are compiled once for each instruction set, and see one block at a time. */
#pragma once

#include "dtype.h"
#include "record.h"

/* Elements in a block: few enough that a block and its decoded copy stay in the first-level cache. */
enum { BLOCK = 2048 };

typedef union {
    _Alignas(32) float narrow[BLOCK];
    double wide[BLOCK];
} Scratch;

/* Source bytes to fetch while a block is scanned, so that waiting for memory overlaps with arithmetic. */
typedef struct {
    uintptr_t address;
    size_t itemsize;
} Upcoming;

/* What one pass over a block finds. The shifted sums are of each value less the pivot. */
typedef struct {
    double min, max, abs_sum, pivot, shifted_sum, shifted_squares;
    int64_t zero, negative;
} Scan;

/* The loops over pairs take a multiple of this many. A pair of zeros adds nothing, so it serves as padding. */
enum { PAIR_STEP = 8 };

/* A pair is outside it when |x - p| > atol + rtol * |p|. */
typedef struct {
    double rtol, atol;
} Tolerance;

/* What one pass over pairs of a value x and its previous value p finds. */
typedef struct {
    double distance, previous_size;             /* Sums of |x - p| and |p|. */
    double squares, previous_squares, products; /* Sums of x * x, p * p and x * p. */
    double farthest, relative;                  /* The largest |x - p|, and |x - p| / |p| where p is not zero. */
    int64_t changed, outside;
    bool nonzero; /* Whether any x is. */
} Sums;

typedef struct {
    /* Sums in double about the first value. That bounds cancellation in the variance however large the mean is,
     * and gives a constant block none. If any value is non-finite so is `abs_sum`, and the rest means nothing. */
    Scan (*scan)(const void *values, size_t n, Upcoming upcoming);
    /* Copies values with the first finite one in place of each NaN and Inf, and returns how many those were. */
    size_t (*patch)(const void *values, size_t n, void *patched, Counts *counts, Upcoming upcoming);
    /* If any value is non-finite so is `distance`, and the rest means nothing. */
    Sums (*sum_pairs)(const void *current, const void *previous, size_t n, Tolerance, const Upcoming upcoming[2]);
    int64_t (*count_outside)(const void *current, const void *previous, size_t n, Tolerance);
} FloatLoops;

typedef struct {
    const char *name;
    /* The elements as floats, or doubles for a wide dtype: in `scratch`, unless `data` already has that form. */
    const void *(*decode)(DtypeId dtype, const uint8_t *data, size_t n, Scratch *scratch);
    /* Widens `range` (least, greatest) to cover 64-bit integers, compared as signed after an XOR with `flip`. */
    void (*integer_range)(const uint8_t *data, size_t n, uint64_t flip, int64_t range[2]);
    /* Folds 64-byte stripes into XXH3's accumulators, scrambling them after every sixteenth. */
    void (*hash_stripes)(uint64_t lanes[8], const uint8_t *data, size_t stripes, const uint8_t *secret);
    /* A faster scan of BLOCK elements of FLOAT32, FLOAT16 or BFLOAT16, whose sums are accurate only for moderate
     * values spread about zero. */
    Scan (*quick_scan)(DtypeId dtype, const void *elements, Upcoming upcoming);
    FloatLoops narrow, wide;
} Loops;

const Loops *loops_portable(void);
/* NULL where the processor or the operating system lacks AVX2. */
const Loops *loops_avx2(void);
