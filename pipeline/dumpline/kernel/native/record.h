/* The packed measurement: a head, then one entry for each bin in use. ../record.py is the same layout. */
#pragma once

#include <stdint.h>

typedef struct {
    int64_t nan, pos_inf, neg_inf, zero, negative;
} Counts;

typedef struct {
    int64_t count;
    Counts counts;
    double min, max, mean, abs_mean, std, l2;
    uint64_t fingerprint, integer_min, integer_max;
} RecordHead;

typedef struct {
    int32_t code;
    uint32_t count;
} RecordEntry;
