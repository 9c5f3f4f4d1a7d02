#include "change.h"

#include <math.h>

#include "float_mode.h"

/* Two blocks and their decoded copies share the first-level cache. */
enum { PAIR_BLOCK = BLOCK / 2 };

/* One side's block, decoded. */
typedef struct {
    const void *values;
    bool wide;
} Block;

typedef struct {
    double real, imag;
} Complex;

static bool is_complex(const Dtype *dtype) { return dtype->id == COMPLEX64 || dtype->id == COMPLEX128; }

static Block decode_block(const Loops *loops, Side side, size_t n, Scratch *scratch) {
    if (is_complex(side.dtype)) return (Block){side.data, side.dtype->id == COMPLEX128};
    if (side.dtype->id != BOOL8) return (Block){loops->decode(side.dtype->id, side.data, n, scratch), side.dtype->wide};
    for (size_t i = 0; i < n; i++) scratch->narrow[i] = side.data[i] != 0;
    return (Block){scratch, false};
}

static inline double value_at(Block block, size_t i) {
    return block.wide ? ((const any_f64 *)block.values)[i] : ((const any_f32 *)block.values)[i];
}

static void add_sums(Sums *total, Sums part) {
    total->distance += part.distance;
    total->previous_size += part.previous_size;
    total->squares += part.squares;
    total->previous_squares += part.previous_squares;
    total->products += part.products;
    total->farthest = part.farthest > total->farthest ? part.farthest : total->farthest;
    total->relative = part.relative > total->relative ? part.relative : total->relative;
    total->changed += part.changed;
    total->nonzero |= part.nonzero;
}

static inline Tolerance tolerance_at(const Change *change, size_t i) {
    if (i >= change->tolerance_count) return (Tolerance){0, 0};
    return (Tolerance){change->tolerances[2 * i], change->tolerances[2 * i + 1]};
}

/* The sums came with the count for the first tolerance. Each of the others takes a pass of its own. */
static void add_finite(Change *change, const FloatLoops *loops, const void *x, const void *p, size_t n, Sums sums) {
    add_sums(&change->sums, sums);
    for (size_t i = 0; i < change->tolerance_count; i++) {
        change->outside[i] += i ? loops->count_outside(x, p, n, tolerance_at(change, i)) : sums.outside;
    }
}

/* Counts a pair that has a non-finite element, and says whether this is one. */
static inline bool leave_out(Change *change, Complex x, Complex p) {
    bool finite = isfinite(x.real) && isfinite(x.imag), previous_finite = isfinite(p.real) && isfinite(p.imag);
    if (finite && previous_finite) return false;
    bool nan = isnan(x.real) || isnan(x.imag), previous_nan = isnan(p.real) || isnan(p.imag);
    change->left_out++;
    change->nan += nan;
    change->inf += !finite && !nan;
    change->previous_non_finite += !previous_finite;
    change->sums.changed += (x.real != p.real || x.imag != p.imag) && !(nan && previous_nan);
    return true;
}

/* Any two real blocks, by way of padded copies in double with zeros in place of each non-finite pair. */
static void add_copies(Change *change, const Loops *loops, Block now, Block before, size_t n, const Upcoming next[2]) {
    double x[PAIR_BLOCK], p[PAIR_BLOCK];
    for (size_t i = 0; i < n; i++) {
        x[i] = value_at(now, i);
        p[i] = value_at(before, i);
        if (leave_out(change, (Complex){x[i], 0}, (Complex){p[i], 0})) x[i] = p[i] = 0;
    }
    for (; n % PAIR_STEP; n++) x[n] = p[n] = 0;
    add_finite(change, &loops->wide, x, p, n, loops->wide.sum_pairs(x, p, n, tolerance_at(change, 0), next));
}

static void add_real(Change *change, const Loops *loops, Block now, Block before, size_t n, const Upcoming next[2]) {
    if (now.wide == before.wide && n % PAIR_STEP == 0) {
        const FloatLoops *same = now.wide ? &loops->wide : &loops->narrow;
        Sums sums = same->sum_pairs(now.values, before.values, n, tolerance_at(change, 0), next);
        if (isfinite(sums.distance)) {
            add_finite(change, same, now.values, before.values, n, sums);
            return;
        }
    }
    add_copies(change, loops, now, before, n, next);
}

static inline Complex complex_at(const Dtype *dtype, Block block, size_t i) {
    if (!is_complex(dtype)) return (Complex){value_at(block, i), 0};
    return (Complex){value_at(block, 2 * i), value_at(block, 2 * i + 1)};
}

static void add_complex(Change *change, const Dtype *dtypes[2], Block now, Block before, size_t n) {
    Sums sums = {0};
    for (size_t i = 0; i < n; i++) {
        Complex x = complex_at(dtypes[0], now, i), p = complex_at(dtypes[1], before, i);
        if (leave_out(change, x, p)) continue;
        double distance = hypot(x.real - p.real, x.imag - p.imag), size = hypot(p.real, p.imag);
        Sums pair = {
            .distance = distance,
            .previous_size = size,
            .squares = x.real * x.real + x.imag * x.imag,
            .previous_squares = p.real * p.real + p.imag * p.imag,
            .products = x.real * p.real + x.imag * p.imag,
            .farthest = distance,
            .relative = size > 0 ? distance / size : 0,
            .changed = distance > 0,
            .nonzero = x.real != 0 || x.imag != 0,
        };
        add_sums(&sums, pair);
        for (size_t bound = 0; bound < change->tolerance_count; bound++) {
            Tolerance tolerance = tolerance_at(change, bound);
            double relative = tolerance.rtol * size;
            change->outside[bound] += distance > tolerance.atol + relative;
        }
    }
    add_sums(&change->sums, sums);
}

void change_add(Change *change, const Loops *loops, Side current, Side previous, size_t n) {
    FloatMode callers = float_mode_enter();
    Scratch scratch[2];
    const Dtype *dtypes[2] = {current.dtype, previous.dtype};
    while (n) {
        size_t length = n < PAIR_BLOCK ? n : PAIR_BLOCK;
        Block now = decode_block(loops, current, length, scratch);
        Block before = decode_block(loops, previous, length, scratch + 1);
        current.data += length * dtypes[0]->itemsize;
        previous.data += length * dtypes[1]->itemsize;
        Upcoming next[2] = {{(uintptr_t)current.data, dtypes[0]->itemsize},
                            {(uintptr_t)previous.data, dtypes[1]->itemsize}};
        if (is_complex(dtypes[0]) || is_complex(dtypes[1])) {
            add_complex(change, dtypes, now, before, length);
        } else {
            add_real(change, loops, now, before, length, next);
        }
        n -= length;
    }
    float_mode_leave(callers);
}
