#include "xxh3.h"

#include <string.h>

#define PRIME32_2 UINT64_C(0x85EBCA77)
#define PRIME32_3 UINT64_C(0xC2B2AE3D)
#define PRIME64_1 UINT64_C(0x9E3779B185EBCA87)
#define PRIME64_2 UINT64_C(0xC2B2AE3D27D4EB4F)
#define PRIME64_3 UINT64_C(0x165667B19E3779F9)
#define PRIME64_4 UINT64_C(0x85EBCA77C2B2AE63)
#define PRIME64_5 UINT64_C(0x27D4EB2F165667C5)
#define PRIME_MX1 UINT64_C(0x165667919E3779F9)
#define PRIME_MX2 UINT64_C(0x9FB21C651E98DF25)

/* The specification's default secret. Every offset into it below is the specification's too. */
static const uint8_t SECRET[] =
    "\xb8\xfe\x6c\x39\x23\xa4\x4b\xbe\x7c\x01\x81\x2c\xf7\x21\xad\x1c\xde\xd4\x6d\xe9\x83\x90\x97\xdb"
    "\x72\x40\xa4\xa4\xb7\xb3\x67\x1f\xcb\x79\xe6\x4e\xcc\xc0\xe5\x78\x82\x5a\xd0\x7d\xcc\xff\x72\x21"
    "\xb8\x08\x46\x74\xf7\x43\x24\x8e\xe0\x35\x90\xe6\x81\x3a\x26\x4c\x3c\x28\x52\xbb\x91\xc3\x00\xcb"
    "\x88\xd0\x65\x8b\x1b\x53\x2e\xa3\x71\x64\x48\x97\xa2\x0d\xf9\x4e\x38\x19\xef\x46\xa9\xde\xac\xd8"
    "\xa8\xfa\x76\x3f\xe3\x9c\x34\x3f\xf9\xdc\xbb\xc7\xc7\x0b\x4f\x1d\x8a\x51\xe0\x4b\xcd\xb4\x59\x31"
    "\xc8\x9f\x7e\xc9\xd9\x78\x73\x64\xea\xc5\xac\x83\x34\xd3\xeb\xc3\xc5\x81\xa0\xff\xfa\x13\x63\xeb"
    "\x17\x0d\xdd\x51\xb7\xf0\xda\x49\xd3\x16\x55\x26\x29\xd4\x68\x9e\x2b\x16\xbe\x58\x7d\x47\xa1\xfc"
    "\x8f\xf8\xb8\xd1\x7a\xd0\x31\xce\x45\xcb\x3a\x8f\x95\x16\x04\x28\xaf\xd7\xfb\xca\xbb\x4b\x40\x7e";

static uint64_t read32(const void *address) { return *(const any_u32 *)address; }
static uint64_t read64(const void *address) { return *(const any_u64 *)address; }
static uint64_t key_pair(size_t offset) { return read64(SECRET + offset) ^ read64(SECRET + offset + 8); }
static uint64_t rotate(uint64_t x, int bits) { return x << bits | x >> (64 - bits); }

static uint64_t folded_product(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t mix16(const uint8_t *data, size_t key) {
    return folded_product(read64(data) ^ read64(SECRET + key), read64(data + 8) ^ read64(SECRET + key + 8));
}

static uint64_t avalanche(uint64_t x) {
    x = (x ^ x >> 37) * PRIME_MX1;
    return x ^ x >> 32;
}

static uint64_t avalanche_xxh64(uint64_t x) {
    x = (x ^ x >> 33) * PRIME64_2;
    x = (x ^ x >> 29) * PRIME64_3;
    return x ^ x >> 32;
}

static uint64_t up_to_16_bytes(const uint8_t *data, size_t size) {
    if (size == 0) return avalanche_xxh64(key_pair(56));
    if (size <= 3) {
        uint64_t packed = data[size - 1] | size << 8 | (uint64_t)data[0] << 16 | (uint64_t)data[size / 2] << 24;
        return avalanche_xxh64(packed ^ read32(SECRET) ^ read32(SECRET + 4));
    }
    if (size <= 8) {
        uint64_t x = (read32(data) << 32 | read32(data + size - 4)) ^ key_pair(8);
        x = (x ^ rotate(x, 49) ^ rotate(x, 24)) * PRIME_MX2;
        x = (x ^ ((x >> 35) + size)) * PRIME_MX2;
        return x ^ x >> 28;
    }
    uint64_t front = read64(data) ^ key_pair(24), back = read64(data + size - 8) ^ key_pair(40);
    return avalanche(size + __builtin_bswap64(front) + back + folded_product(front, back));
}

static uint64_t up_to_240_bytes(const uint8_t *data, size_t size) {
    uint64_t sum = size * PRIME64_1;
    if (size <= 128) {
        for (size_t at = 0; 2 * at < size; at += 16) {
            sum += mix16(data + at, 2 * at) + mix16(data + size - 16 - at, 2 * at + 16);
        }
        return avalanche(sum);
    }
    for (size_t at = 0; at < 128; at += 16) sum += mix16(data + at, at);
    sum = avalanche(sum);
    for (size_t at = 128; at + 16 <= size; at += 16) sum += mix16(data + at, at - 128 + 3);
    return avalanche(sum + mix16(data + size - 16, 119));
}

void xxh3_start(Xxh3 *hash) {
    *hash = (Xxh3){
        .lanes = {PRIME32_3, PRIME64_1, PRIME64_2, PRIME64_3, PRIME64_4, PRIME32_2, PRIME64_5, XXH3_PRIME32_1},
    };
}

void xxh3_add(Xxh3 *hash, const Loops *loops, const uint8_t *data, size_t size) {
    loops->hash_stripes(hash->lanes, data, size / XXH3_STRIPE, SECRET);
    memcpy(hash->previous, data + size - XXH3_STRIPE, XXH3_STRIPE);
    hash->length += size;
}

uint64_t xxh3_finish(Xxh3 *hash, const Loops *loops, const uint8_t *data, size_t size) {
    uint64_t length = hash->length + size;
    if (length <= 16) return up_to_16_bytes(data, size);
    if (length <= 240) return up_to_240_bytes(data, size);

    loops->hash_stripes(hash->lanes, data, (size - 1) / XXH3_STRIPE, SECRET);
    uint8_t last[XXH3_STRIPE];
    if (size >= XXH3_STRIPE) {
        memcpy(last, data + size - XXH3_STRIPE, XXH3_STRIPE);
    } else {
        memcpy(last, hash->previous + size, XXH3_STRIPE - size);
        memcpy(last + XXH3_STRIPE - size, data, size);
    }
    loops->hash_stripes(hash->lanes, last, 1, SECRET + 121);

    uint64_t sum = length * PRIME64_1;
    for (size_t at = 0; at < sizeof hash->lanes; at += 16) sum += mix16((const uint8_t *)hash->lanes + at, 11 + at);
    return avalanche(sum);
}
