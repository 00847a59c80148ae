/* A Bloom filter for about a thousand keys. It starts as zeros. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <xxhash.h>

enum { BLOOM_WORDS = 512 };

struct bloom {
    uint64_t words[BLOOM_WORDS];
};

/* A key's three bits share a word, so that one load tests them all. */
static inline uint64_t bloom_bits(uint64_t hash)
{
    return UINT64_C(1) << (hash >> 58) | UINT64_C(1) << (hash >> 52 & 63) |
           UINT64_C(1) << (hash >> 46 & 63);
}

static inline void bloom_add(struct bloom *bloom, const char *key, size_t length)
{
    uint64_t hash = XXH3_64bits(key, length);
    bloom->words[hash % BLOOM_WORDS] |= bloom_bits(hash);
}

/* True for every key that was added, and for a few others. */
static inline bool bloom_may_have(const struct bloom *bloom, const char *key, size_t length)
{
    uint64_t hash = XXH3_64bits(key, length);
    return (bloom->words[hash % BLOOM_WORDS] & bloom_bits(hash)) == bloom_bits(hash);
}
