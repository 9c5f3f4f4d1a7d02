/* XXH3's loop over stripes. Included by loops_common.h. */
#include "xxh3.h"

enum { STRIPE_VECTORS = XXH3_STRIPE / VECTOR_BYTES };

INLINE void fold_stripes(Words *state, const uint8_t *data, size_t stripes, const uint8_t *secret, uintptr_t ahead) {
    /* Each word is also added to the neighbouring lane. Summing first needs only one swap at the end. */
    Words sums[STRIPE_VECTORS] = {{0}};
#pragma GCC unroll 4
    for (size_t stripe = 0; stripe < stripes; stripe++, data += XXH3_STRIPE, secret += 8) {
        if (stripe % 4 == 0) __builtin_prefetch((const void *)(ahead + stripe * XXH3_STRIPE / 4));
        for (size_t part = 0; part < STRIPE_VECTORS; part++) {
            Words words = load_words(data + part * VECTOR_BYTES);
            state[part] = add_product_of_halves(state[part], words ^ load_words(secret + part * VECTOR_BYTES));
            sums[part] += words;
        }
    }
    for (size_t part = 0; part < STRIPE_VECTORS; part++) {
        Words swapped = {0};
        for (size_t lane = 0; lane < DOUBLE_LANES; lane++) swapped[lane] = sums[part][lane ^ 1];
        state[part] += swapped;
    }
}

TARGET static void hash_stripes(uint64_t lanes[8], const uint8_t *data, size_t stripes, const uint8_t *secret) {
    /* Hashing takes about a quarter of a block's time, so it fetches that much of the next and memory never idles. */
    uintptr_t ahead = (uintptr_t)data + stripes * XXH3_STRIPE;
    Words state[STRIPE_VECTORS], prime = (Words){0} + XXH3_PRIME32_1;
    for (size_t part = 0; part < STRIPE_VECTORS; part++) state[part] = load_words(lanes + part * DOUBLE_LANES);
    for (; stripes >= XXH3_ROUND; stripes -= XXH3_ROUND, data += XXH3_ROUND * XXH3_STRIPE) {
        fold_stripes(state, data, XXH3_ROUND, secret, ahead);
        ahead += XXH3_ROUND * XXH3_STRIPE / 4;
        for (size_t part = 0; part < STRIPE_VECTORS; part++) {
            Words key = load_words(secret + XXH3_SCRAMBLE_KEY + part * VECTOR_BYTES);
            Words mixed = state[part] ^ state[part] >> 47 ^ key;
            state[part] = low_product(mixed, prime) + (low_product(mixed >> 32, prime) << 32);
        }
    }
    fold_stripes(state, data, stripes, secret, ahead);
    for (size_t part = 0; part < STRIPE_VECTORS; part++) {
        Words words = state[part];
        memcpy(lanes + part * DOUBLE_LANES, &words, sizeof words);
    }
}
