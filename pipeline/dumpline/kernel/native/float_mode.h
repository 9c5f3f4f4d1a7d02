/* Sets the default floating-point mode for the length of a call, then gives the caller's back, flags included.
 * A training job may have turned on flush-to-zero, which would make subnormal values count as zeros. */
#pragma once

#ifdef __x86_64__

#include <xmmintrin.h>

/* Only MXCSR matters here, and <fenv.h> would also save the x87 state, which is slow. */
typedef unsigned FloatMode;

static inline FloatMode float_mode_enter(void) {
    FloatMode callers = _mm_getcsr();
    _mm_setcsr(_MM_MASK_MASK | (callers & _MM_EXCEPT_MASK));
    return callers;
}

static inline void float_mode_leave(FloatMode callers) { _mm_setcsr(callers); }

#else

#include <fenv.h>

typedef fenv_t FloatMode;

static inline FloatMode float_mode_enter(void) {
    FloatMode callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    return callers;
}

static inline void float_mode_leave(FloatMode callers) { fesetenv(&callers); }

#endif
