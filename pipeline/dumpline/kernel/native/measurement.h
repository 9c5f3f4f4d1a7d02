/* One tensor's measurement. Each block is hashed, decoded, binned and summed while it is in the cache. Blocks start at
 * fixed positions, so no part of the result depends on how the caller cuts the data. */
#pragma once

#include "histogram.h"
#include "moments.h"
#include "xxh3.h"

typedef struct {
    RecordHead head;
    RecordEntry entries[MOST_BINS];
} Record;

typedef struct {
    const Loops *loops;
    const Dtype *dtype;
    uint64_t count, measured;
    size_t waiting; /* Elements of an unfinished block, held in `carry`. */
    uint8_t *carry;
    int64_t integer_range[2];
    uint64_t fingerprint;
    Xxh3 hash;
    Moments moments;
    Histogram histogram;
} Measurement;

/* `carry` has room for one block. It may be NULL if all elements come in one call. */
void measurement_start(Measurement *m, const Loops *loops, const Dtype *dtype, uint64_t count, uint8_t *carry);
/* Takes the next n elements, which the caller has checked against `count`. */
void measurement_add(Measurement *m, const uint8_t *data, size_t n);
/* Returns how many bytes of `record` are in use. */
size_t measurement_finish(const Measurement *m, Record *record);
