#include "histogram.h"

#include <string.h>

enum { EXACT_LIMIT = 65536, SAMPLE_SIZE = 16384, GROUP = 16 };
#define GOLDEN UINT64_C(0x9E3779B9)

/* The slots of one sign are the subnormal powers of two, then one for each value of the exponent field, whose first is
 * for zero and whose last is for NaN and Inf. The negative half follows the positive one. */
typedef struct {
    unsigned fraction_bits, exponent_bits, slots;
    int32_t smallest_code;
} Layout;

static const Layout NARROW = {23, 8, NARROW_SLOTS, 926}, WIDE = {52, 11, WIDE_SLOTS, 1};

typedef enum { FLOATS, DOUBLES, SIGNED_64, UNSIGNED_64 } Source;

static inline size_t slot_of_bits(uint64_t bits, Layout layout) {
    unsigned sign_bit = layout.fraction_bits + layout.exponent_bits;
    uint64_t magnitude = bits & ((UINT64_C(1) << sign_bit) - 1);
    size_t half = (bits >> sign_bit) * layout.slots;
    /* Zero wraps past this test, so the zeros after a ReLU cost no mispredicted branches. */
    if (__builtin_expect(magnitude - 1 < (UINT64_C(1) << layout.fraction_bits) - 1, 0)) {
        return half + (size_t)(63 - __builtin_clzll(magnitude));
    }
    return half + layout.fraction_bits + (magnitude >> layout.fraction_bits);
}

static inline size_t slot_of(Source source, const void *values, size_t i) {
    if (source == FLOATS) return slot_of_bits(((const any_u32 *)values)[i], NARROW);
    uint64_t bits = ((const any_u64 *)values)[i];
    if (source == DOUBLES) return slot_of_bits(bits, WIDE);
    /* From the integer itself, because rounding it to a double could carry it up into the next bin. */
    bool negative = source == SIGNED_64 && bits >> 63;
    size_t exponent = bits ? (size_t)(1023 + 63 - __builtin_clzll(negative ? -bits : bits)) : 0;
    return negative * WIDE.slots + WIDE.fraction_bits + exponent;
}

static inline uint64_t sampled_position(uint64_t run, uint64_t stride) {
    return run * stride + ((run * GOLDEN & UINT32_MAX) * stride >> 32);
}

static inline __attribute__((always_inline)) void tally(Histogram *histogram, Source source, const void *values,
                                                        uint64_t start, size_t n) {
    uint64_t stride = histogram->stride, run = histogram->run;
    if (stride == 1) {
        for (size_t i = 0; i < n; i++) histogram->slots[slot_of(source, values, i)]++;
        return;
    }
    for (;; run++) {
        uint64_t i = sampled_position(run, stride) - start;
        if (i >= n) break;
        histogram->slots[slot_of(source, values, i)]++;
    }
    histogram->run = run;
}

/* Decodes the sample alone, so that the rest of the block needn't be. */
static void tally_short_sample(Histogram *histogram, const TensorBlock *block, uint64_t start) {
    uint16_t sample[BLOCK];
    size_t size = 0;
    for (uint64_t i; (i = sampled_position(histogram->run + size, histogram->stride) - start) < block->n; size++) {
        sample[size] = ((const any_u16 *)block->data)[i];
    }
    if (size == 0) return;
    histogram->run += size;
    Scratch scratch;
    const void *values = block->loops->decode(block->dtype->id, (const uint8_t *)sample, size, &scratch);
    for (size_t i = 0; i < size; i++) histogram->slots[slot_of(FLOATS, values, i)]++;
}

/* Counts a whole block of floats, unless it holds a subnormal. Neighbours tend to share a slot, so they go to separate
 * tables, where an increment needn't wait for the one before it. */
static bool tally_block(Histogram *histogram, const any_u32 *bits) {
    enum { TABLES = 4 };
    uint16_t slots[BLOCK];
    uint32_t subnormal = 0;
    for (size_t i = 0; i < BLOCK; i++) {
        subnormal |= (bits[i] & INT32_MAX) - 1 < (UINT32_C(1) << NARROW.fraction_bits) - 1;
        slots[i] = (uint16_t)(bits[i] >> NARROW.fraction_bits);
    }
    if (subnormal) return false;
    uint16_t tables[TABLES][512] = {{0}};
    for (size_t i = 0; i < BLOCK; i += TABLES) {
        for (size_t table = 0; table < TABLES; table++) tables[table][slots[i + table]]++;
    }
    for (size_t sign = 0; sign < 2; sign++) {
        uint32_t *half = histogram->slots + sign * NARROW.slots + NARROW.fraction_bits;
        for (size_t exponent = 0; exponent < 256; exponent++) {
            for (size_t table = 0; table < TABLES; table++) half[exponent] += tables[table][sign * 256 + exponent];
        }
    }
    return true;
}

void histogram_start(Histogram *histogram, const Dtype *dtype, uint64_t count) {
    histogram->dtype = dtype;
    histogram->stride = count <= EXACT_LIMIT ? 1 : (count + SAMPLE_SIZE - 1) / SAMPLE_SIZE;
    histogram->run = 0;
    memset(histogram->slots, 0, 2 * (dtype->wide ? WIDE : NARROW).slots * sizeof *histogram->slots);
}

void histogram_add(Histogram *histogram, TensorBlock *block, uint64_t start) {
    const Dtype *dtype = histogram->dtype;
    size_t n = block->n;
    if (dtype->id == INT64) {
        tally(histogram, SIGNED_64, block->data, start, n);
    } else if (dtype->id == UINT64) {
        tally(histogram, UNSIGNED_64, block->data, start, n);
    } else if (dtype->wide) {
        tally(histogram, DOUBLES, block_values(block), start, n);
    } else if (histogram->stride > 1 && has_short_floats(block)) {
        tally_short_sample(histogram, block, start);
    } else if (histogram->stride > 1 || n < BLOCK || !tally_block(histogram, block_values(block))) {
        tally(histogram, FLOATS, block_values(block), start, n);
    }
}

/* Writes the bins of one sign, nearest to zero first. Nearly all slots are empty, so it skips them by the group. */
static size_t list_half(const uint32_t *slots, Layout layout, RecordEntry *entries) {
    unsigned zero = layout.fraction_bits, non_finite = zero + (1u << layout.exponent_bits) - 1;
    size_t used = 0;
    for (size_t group = 0; group < layout.slots; group += GROUP) {
        uint64_t any = 0;
        for (size_t pair = 0; pair < GROUP / 2; pair++) any |= ((const any_u64 *)(slots + group))[pair];
        for (size_t slot = group; any && slot < group + GROUP; slot++) {
            entries[used] = (RecordEntry){layout.smallest_code + (int32_t)slot - (slot > zero), slots[slot]};
            used += (slots[slot] != 0) & (slot != zero) & (slot != non_finite);
        }
    }
    return used;
}

size_t histogram_finish(const Histogram *histogram, RecordEntry *entries) {
    Layout layout = histogram->dtype->wide ? WIDE : NARROW;
    const uint32_t *positive = histogram->slots, *negative = positive + layout.slots;
    size_t used = list_half(negative, layout, entries);
    for (size_t i = 0; 2 * i < used; i++) {
        RecordEntry near = entries[i], far = entries[used - 1 - i];
        entries[i] = (RecordEntry){-far.code, far.count};
        entries[used - 1 - i] = (RecordEntry){-near.code, near.count};
    }
    uint32_t zeros = positive[layout.fraction_bits] + negative[layout.fraction_bits];
    if (zeros) entries[used++] = (RecordEntry){0, zeros};
    return used + list_half(positive, layout, entries + used);
}
