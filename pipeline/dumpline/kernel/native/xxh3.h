/* XXH3-64 with seed 0, written from Yann Collet's "xxHash fast digest algorithm" specification. It is here so that a
 * block is hashed while it is still in the first-level cache. */
#pragma once

#include "loops.h"

enum { XXH3_STRIPE = 64, XXH3_ROUND = 16, XXH3_SCRAMBLE_KEY = 128 };
#define XXH3_PRIME32_1 UINT64_C(0x9E3779B1)

typedef struct {
    uint64_t lanes[8], length;
    uint8_t previous[XXH3_STRIPE]; /* The last stripe may reach back into the piece before the last. */
} Xxh3;

void xxh3_start(Xxh3 *hash);
/* Takes a piece that is not the last. Its size is a multiple of XXH3_ROUND * XXH3_STRIPE. */
void xxh3_add(Xxh3 *hash, const Loops *loops, const uint8_t *data, size_t size);
/* Takes the last piece, which is empty only if the whole input is. */
uint64_t xxh3_finish(Xxh3 *hash, const Loops *loops, const uint8_t *data, size_t size);
