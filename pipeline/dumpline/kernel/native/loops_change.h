/* The loops over pairs of elements, for one precision. Included by loops_scan.h. All arithmetic is in double. */

TARGET static Sums NAMED(sum_pairs)(const void *now, const void *before, size_t n, Tolerance tolerance,
                                    const Upcoming upcoming[2]) {
    const Value *current = now, *previous = before;
    Doubles distance = {0}, size = {0}, previous_size = {0}, squares = {0}, previous_squares = {0}, products = {0};
    Doubles farthest = {0}, relative = {0};
    Longs changed = {0}, outside = {0};
    Upcoming next = upcoming[0], previous_next = upcoming[1];
    for (size_t start = 0; start < n; start += PAIR_STEP) {
        prefetch(next, start);
        prefetch(previous_next, start);
        for (size_t part = 0; part < PAIR_STEP; part += DOUBLE_LANES) {
            size_t i = start + part;
            Doubles x = NAMED(load_doubles)(current + i), p = NAMED(load_doubles)(previous + i);
            Doubles d = double_magnitudes(x - p), magnitude = double_magnitudes(p);
            distance += d;
            previous_size += magnitude;
            /* The square of a float never underflows in double, so `squares` tells whether those are all zero. */
            if (sizeof(Value) == sizeof(double)) size += double_magnitudes(x);
            squares = add_square_wide(squares, x);
            previous_squares = add_square_wide(previous_squares, p);
            products = add_product(products, x, p);
            farthest = greater_wide(farthest, d);
            relative = greater_wide(relative, (Doubles)((Longs)(d / magnitude) & (Longs)(magnitude > 0)));
            changed -= (Longs)(d > 0);
            outside -= is_outside(d, magnitude, tolerance);
        }
    }
    return (Sums){
        .distance = total(distance),
        .previous_size = total(previous_size),
        .squares = total(squares),
        .previous_squares = total(previous_squares),
        .products = total(products),
        .farthest = greatest_lane(farthest),
        .relative = greatest_lane(relative),
        .changed = total_count(changed),
        .outside = total_count(outside),
        .nonzero = total(size + squares) != 0,
    };
}

TARGET static int64_t NAMED(count_outside)(const void *now, const void *before, size_t n, Tolerance tolerance) {
    const Value *current = now, *previous = before;
    Longs outside = {0};
    for (size_t i = 0; i < n; i += DOUBLE_LANES) {
        Doubles x = NAMED(load_doubles)(current + i), p = NAMED(load_doubles)(previous + i);
        outside -= is_outside(double_magnitudes(x - p), double_magnitudes(p), tolerance);
    }
    return total_count(outside);
}
