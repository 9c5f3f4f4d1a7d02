/* Counts and sums over the pairs of elements of two tensors. `change_sums.py` makes statistics of them. */
#pragma once

#include "loops.h"

typedef struct {
    const Dtype *dtype;
    const uint8_t *data;
} Side;

typedef struct {
    const any_f64 *tolerances; /* The rtol and the atol of each. */
    size_t tolerance_count;
    long long *outside; /* A count for each tolerance. */
    /* A pair with a non-finite element is left out of `outside`, and of every sum but `changed`. */
    long long left_out, nan, inf, previous_non_finite;
    Sums sums;
} Change;

void change_add(Change *change, const Loops *loops, Side current, Side previous, size_t n);
