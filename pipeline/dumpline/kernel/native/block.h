/* Up to BLOCK elements of a tensor. They are decoded only on request, because most 16-bit blocks never need it. */
#pragma once

#include "loops.h"

typedef struct {
    const Loops *loops;
    const Dtype *dtype;
    const uint8_t *data;
    size_t n;
    Upcoming upcoming;
    Scratch *scratch;
    const void *values; /* NULL until decoded. */
} TensorBlock;

/* The elements as floats, or doubles for a wide dtype. */
static inline const void *block_values(TensorBlock *block) {
    if (!block->values) block->values = block->loops->decode(block->dtype->id, block->data, block->n, block->scratch);
    return block->values;
}

static inline bool has_short_floats(const TensorBlock *block) {
    return block->dtype->id == FLOAT16 || block->dtype->id == BFLOAT16;
}
