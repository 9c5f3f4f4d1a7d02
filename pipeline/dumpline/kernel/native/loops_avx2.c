/* The loops for x86-64 with AVX2, FMA and F16C. Only functions marked TARGET use those, so it loads anywhere. */
#include "loops.h"

#ifndef __x86_64__

const Loops *loops_avx2(void) { return NULL; }

#else

#include <cpuid.h>

#include "vectors_avx2.h"

#define PATH_NAME "avx2"
#include "loops_common.h"

const Loops *loops_avx2(void) {
    unsigned a, b, c, d, needed = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
    if (!__get_cpuid(1, &a, &b, &c, &d) || (c & needed) != needed) return NULL;
    if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return NULL;
    /* Bits 1 and 2 of XCR0 say that the operating system saves the vector registers. */
    __asm__ volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
    return (a & 6) == 6 ? &LOOPS : NULL;
}

#endif
