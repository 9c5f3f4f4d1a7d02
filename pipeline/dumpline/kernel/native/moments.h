/* Counts, extremes and sums of a tensor, gathered a block at a time. */
#pragma once

#include "block.h"

typedef struct {
    Counts counts;
    int64_t finite;
    double min, max;
    /* The sums are in units of 2**exponent, which is 0 unless float64 values would overflow or vanish when squared. */
    int exponent;
    double sum, abs_sum;
    /* The running mean is origin + offset, kept apart so that a small spread about a large mean loses no digits. */
    double origin, offset;
    double deviation; /* The sum of squared distances from the mean. */
    /* A block is usually like the one before: that one held NaN or Inf, or suited the quick scan. */
    bool patching, quick;
} Moments;

/* Adds a block to moments that began zeroed. */
void moments_add(Moments *moments, TensorBlock *input);
/* Fills in the counts, and `min` to `l2`. */
void moments_finish(const Moments *moments, RecordHead *head);
