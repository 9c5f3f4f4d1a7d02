#include "moments.h"

#include <math.h>

/* Values from 2**-400 to 2**400, and the differences between them, square and sum safely. Others move by 2**600. */
#define SMALLEST_SAFE 0x1p-400
#define LARGEST_SAFE 0x1p400
enum { SHIFT = 600 };

/* Tensors up to this size are promised 1e-9, which takes sums in double. */
enum { PRECISE_UP_TO = 4096 };

static double lesser(double a, double b) { return a < b ? a : b; }
static double greater(double a, double b) { return a > b ? a : b; }

/* Whether sums in float are within the promised 1e-6: no square overflows, none that matters underflows, and the
 * variance is at least half of the mean square, so little cancels. */
static bool suits_quick_scan(const Scan *scan) {
    if (!isfinite(scan->abs_sum)) return false;
    double largest = greater(-scan->min, scan->max), sum = scan->shifted_sum + scan->pivot * BLOCK;
    double squares = scan->shifted_squares + scan->pivot * (sum + scan->shifted_sum);
    return largest == 0 || (largest > 0x1p-50 && largest < 0x1p50 && 2 * sum * sum <= squares * BLOCK);
}

static void rescale(Moments *moments, int exponent) {
    int shift = moments->exponent - exponent;
    moments->exponent = exponent;
    moments->sum = ldexp(moments->sum, shift);
    moments->abs_sum = ldexp(moments->abs_sum, shift);
    moments->origin = ldexp(moments->origin, shift);
    moments->offset = ldexp(moments->offset, shift);
    moments->deviation = ldexp(moments->deviation, 2 * shift);
}

/* Chan's update for the variance of two groups. */
static void merge(Moments *all, Moments *block) {
    if (all->finite == 0) {
        all->min = block->min;
        all->max = block->max;
        all->exponent = block->exponent;
        all->origin = block->origin;
    }
    if (all->exponent < block->exponent) rescale(all, block->exponent);
    if (block->exponent < all->exponent) rescale(block, all->exponent);
    double gap = (block->origin - all->origin) + (block->offset - all->offset);
    double share = (double)block->finite / (double)(all->finite + block->finite);
    all->deviation += block->deviation + gap * gap * share * (double)all->finite;
    all->offset += gap * share;
    all->finite += block->finite;
    all->sum += block->sum;
    all->abs_sum += block->abs_sum;
    all->min = lesser(all->min, block->min);
    all->max = greater(all->max, block->max);
}

static Scan quick_scan(TensorBlock *block) {
    if (has_short_floats(block)) return block->loops->quick_scan(block->dtype->id, block->data, block->upcoming);
    return block->loops->quick_scan(FLOAT32, block_values(block), block->upcoming);
}

void moments_add(Moments *moments, TensorBlock *input) {
    bool wide = input->dtype->wide;
    size_t n = input->n, patched = 0;
    Upcoming upcoming = input->upcoming;
    const FloatLoops *floats = wide ? &input->loops->wide : &input->loops->narrow;
    Scratch scratch;
    Scan scan = {.abs_sum = NAN};
    if (moments->quick && n == BLOCK) {
        scan = quick_scan(input);
        if (isfinite(scan.abs_sum) && !suits_quick_scan(&scan)) scan = floats->scan(block_values(input), n, upcoming);
    } else if (!moments->patching) {
        scan = floats->scan(block_values(input), n, upcoming);
    }
    bool in_scratch = !isfinite(scan.abs_sum);
    if (in_scratch) {
        patched = floats->patch(block_values(input), n, &scratch, &moments->counts, upcoming);
        moments->patching = patched > 0;
        moments->quick = false;
        if (patched == n) return;
        scan = floats->scan(&scratch, n, upcoming);
    }

    /* Each patch is a copy of the pivot. It adds nothing to the shifted sums, and is taken back out of the rest. */
    Moments block = {.finite = (int64_t)(n - patched), .min = scan.min, .max = scan.max};
    moments->counts.zero += scan.zero - (scan.pivot == 0 ? (int64_t)patched : 0);
    moments->counts.negative += scan.negative - (scan.pivot < 0 ? (int64_t)patched : 0);

    double largest = greater(-scan.min, scan.max);
    if (wide) block.exponent = largest > LARGEST_SAFE ? SHIFT : largest < SMALLEST_SAFE ? -SHIFT : 0;
    if (block.exponent != 0 && largest != 0) {
        const any_f64 *values = in_scratch ? &scratch : block_values(input);
        double factor = ldexp(1, -block.exponent);
        for (size_t i = 0; i < n; i++) scratch.wide[i] = values[i] * factor;
        scan = floats->scan(&scratch, n, upcoming);
    }

    block.origin = scan.pivot;
    block.offset = scan.shifted_sum / (double)block.finite;
    block.sum = block.origin * (double)block.finite + scan.shifted_sum;
    block.abs_sum = scan.abs_sum - fabs(block.origin) * (double)patched;
    block.deviation = greater(scan.shifted_squares - scan.shifted_sum * block.offset, 0);
    merge(moments, &block);
    moments->quick = !wide && !patched && moments->finite >= PRECISE_UP_TO && suits_quick_scan(&scan);
}

void moments_finish(const Moments *moments, RecordHead *head) {
    head->counts = moments->counts;
    if (moments->finite == 0) {
        head->min = head->max = head->mean = head->abs_mean = head->std = head->l2 = NAN;
        return;
    }
    double n = (double)moments->finite, mean = moments->sum / n;
    double unit = moments->exponent ? ldexp(1, moments->exponent) : 1, largest = greater(-moments->min, moments->max);
    /* Rounding must not carry a result past the extremes. Adding 0.0 turns -0.0 into 0.0. */
    head->min = moments->min + 0.0;
    head->max = moments->max + 0.0;
    head->mean = lesser(greater(mean * unit, head->min), head->max) + 0.0;
    bool one_sign = head->min >= 0 || head->max <= 0;
    head->abs_mean = one_sign ? fabs(head->mean) : lesser(moments->abs_sum / n * unit, largest);
    head->std = lesser(sqrt(moments->deviation / n) * unit, fabs(largest));
    head->l2 = sqrt(moments->deviation + n * mean * mean) * unit;
}
