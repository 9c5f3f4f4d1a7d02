/* The loops with 16-byte vectors, in the instructions that every processor of the architecture has. */
#include "loops.h"

#if defined(__aarch64__) && defined(__ARM_NEON)
#include "vectors_neon.h"
#elif defined(__SSE2__)
#include "vectors_sse2.h"
#else
#include "vectors_plain.h"
#endif

#define PATH_NAME "portable"
#include "loops_common.h"

const Loops *loops_portable(void) { return &LOOPS; }
