/* A scan of one whole block about a pivot of zero, with sums in float. Included by loops_common.h. */

/* A step takes four vectors of floats, whose signs fill one vector of bytes. Sums stay in float for a run of steps, and
 * are added as a tree, which rounds no term more than six times. */
enum { QUICK_STEP = 4 * FLOAT_LANES, QUICK_RUN = 8 };
_Static_assert(BLOCK / QUICK_STEP <= -INT8_MIN, "a byte can count a block's steps");

/* The exact part of a scan, lane by lane. */
typedef struct {
    Floats low, high;
    Shorts low_ordered, high_ordered; /* In place of those, for a 16-bit type. */
    Bytes zero, positive;             /* A comparison gives -1, so these count downwards. */
} QuickTally;

INLINE Bytes squeeze_floats(Floats a, Floats b, Floats c, Floats d) {
    return squeeze_shorts(squeeze_ints((Ints)a, (Ints)b), squeeze_ints((Ints)c, (Ints)d));
}

INLINE void take_floats(QuickTally *tally, const any_f32 *values, Floats x[4]) {
    for (size_t part = 0; part < 4; part++) x[part] = load_narrow(values + part * FLOAT_LANES);
    tally->low = lesser_narrow(tally->low, lesser_narrow(lesser_narrow(x[0], x[1]), lesser_narrow(x[2], x[3])));
    tally->high = greater_narrow(tally->high, greater_narrow(greater_narrow(x[0], x[1]), greater_narrow(x[2], x[3])));
    tally->positive += squeeze_floats(x[0], x[1], x[2], x[3]) > 0;
    tally->zero += squeeze_floats(magnitudes(x[0]), magnitudes(x[1]), magnitudes(x[2]), magnitudes(x[3])) == 0;
}

/* Only the sums need floats. The rest is found in the bits, twice as many at a time. */
INLINE void take_short_floats(QuickTally *tally, DtypeId dtype, const any_u16 *bits, Floats x[4]) {
    Shorts a = ordered((Shorts)load_words(bits)), b = ordered((Shorts)load_words(bits + SHORT_LANES));
    tally->low_ordered = lesser_short(tally->low_ordered, lesser_short(a, b));
    tally->high_ordered = greater_short(tally->high_ordered, greater_short(a, b));
    Bytes both = squeeze_shorts(a, b);
    tally->positive += both > 0;
    tally->zero += both == 0;
    for (size_t half = 0; half < 2; half++) {
        if (dtype == FLOAT16) load_finite_float16(bits + half * SHORT_LANES, x + 2 * half);
        if (dtype == BFLOAT16) load_bfloat16(bits + half * SHORT_LANES, x + 2 * half);
    }
}

INLINE float from_ordered(DtypeId dtype, int16_t value) {
    uint16_t magnitude = (uint16_t)(value < 0 ? -value : value);
    uint32_t bits = dtype == FLOAT16 ? float16_bits(magnitude) : bfloat16_bits(magnitude);
    return value < 0 ? -*(const any_f32 *)&bits : *(const any_f32 *)&bits;
}

INLINE void finish_tally(QuickTally tally, DtypeId dtype, Scan *scan) {
    int16_t zero = 0, positive = 0;
    for (size_t lane = 0; lane < VECTOR_BYTES; lane++) {
        zero -= tally.zero[lane];
        positive -= tally.positive[lane];
    }
    scan->zero = zero;
    scan->negative = BLOCK - zero - positive;
    if (dtype == FLOAT32) {
        find_extremes_narrow(tally.low, tally.high, scan);
        return;
    }
    int16_t least = INT16_MAX, greatest = INT16_MIN;
    for (size_t lane = 0; lane < SHORT_LANES; lane++) {
        least = tally.low_ordered[lane] < least ? tally.low_ordered[lane] : least;
        greatest = tally.high_ordered[lane] > greatest ? tally.high_ordered[lane] : greatest;
    }
    scan->min = from_ordered(dtype, least);
    scan->max = from_ordered(dtype, greatest);
    /* The sums may have missed a NaN or an Inf, but its bits are ordered beyond those of every finite value. */
    if (!isfinite(scan->min) || !isfinite(scan->max)) scan->abs_sum = NAN;
}

INLINE Floats sum_of_four(const Floats x[4]) { return (x[0] + x[1]) + (x[2] + x[3]); }

INLINE Doubles total_run(const Floats steps[QUICK_RUN]) {
    Floats x = sum_of_four(steps) + sum_of_four(steps + 4);
    return load_doubles_narrow((const any_f32 *)&x) + load_doubles_narrow((const any_f32 *)&x + DOUBLE_LANES);
}

INLINE Scan quick_scan_of(DtypeId dtype, const void *block, Upcoming upcoming) {
    QuickTally tally = {
        .low = (Floats){0} + INFINITY,
        .high = (Floats){0} - INFINITY,
        .low_ordered = (Shorts){0} + INT16_MAX,
        .high_ordered = (Shorts){0} - INT16_MAX,
    };
    /* hash_stripes has asked for the first quarter of the next block. */
    uintptr_t ahead = upcoming.address + BLOCK / 4 * upcoming.itemsize, stride = QUICK_STEP * 3 / 4 * upcoming.itemsize;
    Doubles abs_sum = {0}, sum = {0}, squares = {0};
    for (size_t start = 0; start < BLOCK; start += QUICK_RUN * QUICK_STEP) {
        Floats step_abs_sum[QUICK_RUN], step_sum[QUICK_RUN], step_squares[QUICK_RUN];
#pragma GCC unroll 1
        for (size_t step = 0; step < QUICK_RUN; step++) {
            size_t i = start + step * QUICK_STEP;
            Floats x[4];
            __builtin_prefetch((const void *)ahead);
            if (dtype == FLOAT32) {
                if (VECTOR_BYTES > 16) __builtin_prefetch((const void *)(ahead + stride / 2));
                take_floats(&tally, (const any_f32 *)block + i, x);
            } else {
                take_short_floats(&tally, dtype, (const any_u16 *)block + i, x);
            }
            ahead += stride;
            step_sum[step] = sum_of_four(x);
            for (size_t part = 0; part < 4; part++) x[part] = magnitudes(x[part]);
            step_abs_sum[step] = sum_of_four(x);
            step_squares[step] = add_square_narrow(x[0] * x[0], x[1]) + add_square_narrow(x[2] * x[2], x[3]);
        }
        abs_sum += total_run(step_abs_sum);
        sum += total_run(step_sum);
        squares += total_run(step_squares);
    }
    Scan scan = {.abs_sum = total(abs_sum), .shifted_sum = total(sum), .shifted_squares = total(squares)};
    finish_tally(tally, dtype, &scan);
    return scan;
}

TARGET static Scan quick_scan(DtypeId dtype, const void *block, Upcoming upcoming) {
    if (dtype == FLOAT16) return quick_scan_of(FLOAT16, block, upcoming);
    if (dtype == BFLOAT16) return quick_scan_of(BFLOAT16, block, upcoming);
    return quick_scan_of(FLOAT32, block, upcoming);
}
