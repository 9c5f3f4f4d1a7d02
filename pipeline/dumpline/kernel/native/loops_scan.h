/* FloatLoops for one precision. Included by loops_common.h, once for floats and once for doubles. */

#define LANES (sizeof(Vector) / sizeof(Value))

/* The exact part of a scan, lane by lane. */
typedef struct {
    Vector low, high;
    Mask zero, negative;
} NAMED(Tally);

TARGET static inline Vector NAMED(load)(const Value *values) {
    Vector x;
    memcpy(&x, values, sizeof x);
    return x;
}

TARGET static inline NAMED(Tally) NAMED(start_tally)(Value first) {
    return (NAMED(Tally)){.low = first - (Vector){0}, .high = first - (Vector){0}};
}

TARGET static inline void NAMED(add_to_tally)(NAMED(Tally) *tally, Vector x) {
    tally->low = NAMED(lesser)(tally->low, x);
    tally->high = NAMED(greater)(tally->high, x);
    tally->zero -= (Mask)(x == 0);
    tally->negative -= (Mask)(x < 0);
}

TARGET static inline void NAMED(find_extremes)(Vector low, Vector high, Scan *scan) {
    Value least = low[0], greatest = high[0];
    for (size_t lane = 1; lane < LANES; lane++) {
        least = low[lane] < least ? low[lane] : least;
        greatest = high[lane] > greatest ? high[lane] : greatest;
    }
    scan->min = least;
    scan->max = greatest;
}

TARGET static Scan NAMED(scan)(const void *block, size_t n, Upcoming upcoming) {
    enum { STEP = FLOAT_LANES };
    const Value *values = block;
    double pivot = values[0];
    NAMED(Tally) tally = NAMED(start_tally)(values[0]);
    /* Two of each sum, so that an addition needn't wait for the one before it. */
    Doubles abs_sum[2] = {{0}}, sum[2] = {{0}}, squares[2] = {{0}};
    size_t i = 0;
    for (; i + STEP <= n; i += STEP) {
        prefetch(upcoming, i);
        for (size_t part = 0; part < STEP; part += LANES) NAMED(add_to_tally)(&tally, NAMED(load)(values + i + part));
        for (size_t half = 0; half < 2; half++) {
            Doubles x = NAMED(load_doubles)(values + i + half * (STEP / 2)), shifted = x - pivot;
            abs_sum[half] += (Doubles)((Longs)x & INT64_MAX);
            sum[half] += shifted;
            squares[half] = add_square_wide(squares[half], shifted);
        }
    }
    Scan scan = {
        .abs_sum = total(abs_sum[0] + abs_sum[1]),
        .pivot = pivot,
        .shifted_sum = total(sum[0] + sum[1]),
        .shifted_squares = total(squares[0] + squares[1]),
        .zero = total_count((Longs)tally.zero),
        .negative = total_count((Longs)tally.negative),
    };
    NAMED(find_extremes)(tally.low, tally.high, &scan);
    for (; i < n; i++) {
        double x = values[i];
        scan.min = x < scan.min ? x : scan.min;
        scan.max = x > scan.max ? x : scan.max;
        scan.zero += x == 0;
        scan.negative += x < 0;
        scan.abs_sum += fabs(x);
        scan.shifted_sum += x - pivot;
        scan.shifted_squares += (x - pivot) * (x - pivot);
    }
    return scan;
}

/* Zero if there is none. A vector at a time, because whole blocks of NaN or -Inf are common. */
TARGET static inline Value NAMED(first_finite)(const Value *values, size_t n) {
    enum { STEP = 8 * LANES };
    size_t i = 0;
    for (; i + STEP <= n; i += STEP) {
        Mask finite = {0};
        for (size_t part = 0; part < STEP; part += LANES) {
            Vector x = NAMED(load)(values + i + part);
            finite |= (Mask)(x - x == 0);
        }
        if (total_count((Longs)(finite & 1))) break;
    }
    while (i < n && !isfinite(values[i])) i++;
    return i < n ? values[i] : 0;
}

TARGET static size_t NAMED(patch)(const void *block, size_t n, void *out, Counts *counts, Upcoming upcoming) {
    const Value *values = block;
    Value *patched = out, filler = NAMED(first_finite)(values, n);
    Mask fillers = (Mask)(filler - (Vector){0}), kept = {0}, above = {0}, below = {0};
    size_t i = 0;
    for (; i + LANES <= n; i += LANES) {
        prefetch(upcoming, i);
        Vector x = NAMED(load)(values + i);
        Mask finite = (Mask)(x - x == 0), chosen = (((Mask)x ^ fillers) & finite) ^ fillers;
        memcpy(patched + i, &chosen, sizeof chosen);
        kept -= finite;
        above -= (Mask)(x == INFINITY);
        below -= (Mask)(x == -INFINITY);
    }
    int64_t replaced = (int64_t)n - total_count((Longs)kept);
    int64_t pos_inf = total_count((Longs)above), neg_inf = total_count((Longs)below);
    for (; i < n; i++) {
        patched[i] = isfinite(values[i]) ? values[i] : filler;
        replaced -= isfinite(values[i]) != 0;
        pos_inf += values[i] == INFINITY;
        neg_inf += values[i] == -INFINITY;
    }
    counts->nan += replaced - pos_inf - neg_inf;
    counts->pos_inf += pos_inf;
    counts->neg_inf += neg_inf;
    return (size_t)replaced;
}

#include "loops_change.h"

#undef LANES
#undef NAMED
#undef Value
#undef Vector
#undef Mask
