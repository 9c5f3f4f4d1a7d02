/* Counts by sign and power of two. ../histogram.py defines the codes and the sample. */
#pragma once

#include "block.h"
#include "record.h"

/* Slots for one sign: the subnormal powers of two and the exponents, rounded up to a multiple of 16. */
enum { NARROW_SLOTS = 288, WIDE_SLOTS = 2112, MOST_BINS = 2 * WIDE_SLOTS };

typedef struct {
    const Dtype *dtype;
    uint64_t stride; /* One element is counted in each run of this many. */
    uint64_t run;    /* The first run whose element is still to come. */
    uint32_t slots[2 * WIDE_SLOTS];
} Histogram;

void histogram_start(Histogram *histogram, const Dtype *dtype, uint64_t count);
/* Takes the block that begins at position `start`. */
void histogram_add(Histogram *histogram, TensorBlock *block, uint64_t start);
/* Writes the bins in use in ascending order, and returns how many there are. */
size_t histogram_finish(const Histogram *histogram, RecordEntry *entries);
