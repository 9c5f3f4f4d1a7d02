/* The portable kernel as a program, so that it can be tested on a processor for which there is no Python here.
 * driver.py sends the requests and reads the answers. */
#include <stdio.h>
#include <stdlib.h>

#include "change.h"
#include "measurement.h"

typedef struct {
    uint8_t *buffer;
    const uint8_t *data;
    uint64_t size;
} Field;

/* A field is its size, then its bytes. They are put at an odd address, as a caller's may be, and end with a zero. */
static Field read_field(void) {
    uint64_t size;
    if (fread(&size, sizeof size, 1, stdin) != 1) exit(EXIT_SUCCESS);
    uint8_t *buffer = calloc(size + 2, 1);
    if (!buffer || fread(buffer + 1, 1, size, stdin) != size) exit(EXIT_FAILURE);
    return (Field){buffer, buffer + 1, size};
}

static void write_field(const void *data, uint64_t size) {
    fwrite(&size, sizeof size, 1, stdout);
    fwrite(data, 1, size, stdout);
}

static Side side_of(const Field fields[2]) { return (Side){dtype_named((const char *)fields[0].data), fields[1].data}; }

static void measure(Side side, size_t n) {
    static Measurement measurement;
    static Record record;
    measurement_start(&measurement, loops_portable(), side.dtype, n, NULL);
    measurement_add(&measurement, side.data, n);
    write_field(&record, measurement_finish(&measurement, &record));
}

static void compare(Side current, Side previous, size_t n, Field tolerances) {
    size_t bounds = tolerances.size / sizeof(Tolerance);
    Change change = {.tolerances = (const any_f64 *)tolerances.data, .tolerance_count = bounds};
    change.outside = calloc(bounds + 1, sizeof *change.outside);
    change_add(&change, loops_portable(), current, previous, n);
    Sums s = change.sums;
    int64_t counts[] = {n, n - change.left_out, change.nan, change.inf, change.previous_non_finite, s.changed};
    double sums[] = {s.distance, s.previous_size, s.squares, s.previous_squares, s.products, s.farthest, s.relative};
    write_field(counts, sizeof counts);
    write_field(sums, sizeof sums);
    write_field(&s.nonzero, sizeof s.nonzero);
    write_field(change.outside, bounds * sizeof *change.outside);
    free(change.outside);
}

int main(void) {
    /* Flush-to-zero, as a training job may have set it. The kernel must count subnormals all the same. */
    __asm__ volatile("msr fpcr, %0" : : "r"(UINT64_C(1) << 24));
    for (;;) {
        /* A dtype and data; the previous dtype and data, and the tolerances, which are empty for a measurement. */
        Field fields[5];
        for (size_t i = 0; i < 5; i++) fields[i] = read_field();
        Side current = side_of(fields);
        size_t n = fields[1].size / current.dtype->itemsize;
        if (fields[2].size) {
            compare(current, side_of(fields + 2), n, fields[4]);
        } else {
            measure(current, n);
        }
        fflush(stdout);
        for (size_t i = 0; i < 5; i++) free(fields[i].buffer);
    }
}
