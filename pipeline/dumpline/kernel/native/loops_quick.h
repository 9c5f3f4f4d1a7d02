/* A scan of one whole block of floats about a pivot of zero, with half the work of scan_narrow. Included by
 * loops_common.h. Sums stay in float for 16 vectors, added as a tree so that no term is rounded more than six times. */

TARGET static inline Floats magnitudes(Floats x) { return (Floats)((Ints)x & INT32_MAX); }

TARGET static inline Doubles widened(Floats x) {
    return load_doubles_narrow((const any_f32 *)&x) + load_doubles_narrow((const any_f32 *)&x + FLOAT_LANES / 2);
}

TARGET static Scan quick_scan(const void *block, Upcoming upcoming) {
    enum { STEP = 4 * FLOAT_LANES, RUN = 4 * STEP };
    const any_f32 *values = block;
    Tally_narrow tally = start_tally_narrow(values[0]);
    Doubles abs_sum = {0}, sum = {0}, squares = {0};
    for (size_t start = 0; start < BLOCK; start += RUN) {
        Floats run_abs_sum = {0}, run_sum = {0}, run_squares = {0};
#pragma GCC unroll 1
        for (size_t i = start; i < start + RUN; i += STEP) {
            prefetch(upcoming, i);
            prefetch(upcoming, i + STEP / 2);
            Floats x[4];
            for (size_t part = 0; part < 4; part++) {
                x[part] = load_narrow(values + i + part * FLOAT_LANES);
                add_to_tally_narrow(&tally, x[part]);
            }
            run_abs_sum += (magnitudes(x[0]) + magnitudes(x[1])) + (magnitudes(x[2]) + magnitudes(x[3]));
            run_sum += (x[0] + x[1]) + (x[2] + x[3]);
            run_squares += add_square_narrow(x[0] * x[0], x[1]) + add_square_narrow(x[2] * x[2], x[3]);
        }
        abs_sum += widened(run_abs_sum);
        sum += widened(run_sum);
        squares += widened(run_squares);
    }
    return to_scan_narrow(tally, abs_sum, sum, squares);
}
