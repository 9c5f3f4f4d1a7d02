#include "measurement.h"

#include <string.h>

#include "float_mode.h"

_Static_assert(BLOCK % (XXH3_ROUND * XXH3_STRIPE) == 0, "a block of bytes is a whole number of hash rounds");

static bool beyond_double(const Dtype *dtype) { return dtype->id == INT64 || dtype->id == UINT64; }

/* With the top bit flipped, unsigned integers sort as signed ones. */
static uint64_t order_flip(const Dtype *dtype) { return (uint64_t)(dtype->id == UINT64) << 63; }

static void add_block(Measurement *m, const uint8_t *data, size_t n) {
    const Dtype *dtype = m->dtype;
    size_t size = n * dtype->itemsize;
    Upcoming upcoming = {(uintptr_t)data + size, dtype->itemsize};

    uint8_t truths[BLOCK];
    if (dtype->id == BOOL8) {
        for (size_t i = 0; i < n; i++) truths[i] = data[i] != 0;
        data = truths;
    }
    if (m->measured + n < m->count) {
        xxh3_add(&m->hash, m->loops, data, size);
    } else {
        m->fingerprint = xxh3_finish(&m->hash, m->loops, data, size);
    }
    if (beyond_double(dtype)) m->loops->integer_range(data, n, order_flip(dtype), m->integer_range);

    Scratch scratch;
    TensorBlock block = {m->loops, dtype, data, n, upcoming, &scratch, .values = NULL};
    histogram_add(&m->histogram, &block, m->measured);
    moments_add(&m->moments, &block);
    m->measured += n;
}

void measurement_start(Measurement *m, const Loops *loops, const Dtype *dtype, uint64_t count, uint8_t *carry) {
    m->loops = loops;
    m->dtype = dtype;
    m->count = count;
    m->measured = m->waiting = 0;
    m->carry = carry;
    m->integer_range[0] = INT64_MAX;
    m->integer_range[1] = INT64_MIN;
    m->moments = (Moments){0};
    histogram_start(&m->histogram, dtype, count);
    xxh3_start(&m->hash);
    if (count == 0) m->fingerprint = xxh3_finish(&m->hash, loops, NULL, 0);
}

void measurement_add(Measurement *m, const uint8_t *data, size_t n) {
    size_t itemsize = m->dtype->itemsize;
    FloatMode callers = float_mode_enter();
    while (n) {
        size_t block = m->count - m->measured < BLOCK ? m->count - m->measured : BLOCK;
        size_t taken = n < block - m->waiting ? n : block - m->waiting;
        if (taken == block) {
            add_block(m, data, block);
        } else {
            memcpy(m->carry + m->waiting * itemsize, data, taken * itemsize);
            m->waiting = (m->waiting + taken) % block;
            if (m->waiting == 0) add_block(m, m->carry, block);
        }
        data += taken * itemsize;
        n -= taken;
    }
    float_mode_leave(callers);
}

size_t measurement_finish(const Measurement *m, Record *record) {
    RecordHead *head = &record->head;
    *head = (RecordHead){.count = (int64_t)m->count, .fingerprint = m->fingerprint};
    FloatMode callers = float_mode_enter();
    moments_finish(&m->moments, head);
    float_mode_leave(callers);
    if (m->count && beyond_double(m->dtype)) {
        head->integer_min = (uint64_t)m->integer_range[0] ^ order_flip(m->dtype);
        head->integer_max = (uint64_t)m->integer_range[1] ^ order_flip(m->dtype);
    } else if (m->count && m->dtype->integer) {
        head->integer_min = (uint64_t)(int64_t)head->min;
        head->integer_max = (uint64_t)(int64_t)head->max;
    }
    return sizeof *head + histogram_finish(&m->histogram, record->entries) * sizeof(RecordEntry);
}
