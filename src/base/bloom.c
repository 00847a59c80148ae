#include "base/bloom.h"

#include <stdint.h>
#include <string.h>
#include <xxhash.h>

#include "base/freelist.h"

enum { WORDS = 512 };

/* A key's three bits share a word, so that one load tests them all. */
struct bloom {
    uint64_t words[WORDS];
};

static uint64_t bits_of(uint64_t hash)
{
    return UINT64_C(1) << (hash >> 58) | UINT64_C(1) << (hash >> 52 & 63) |
           UINT64_C(1) << (hash >> 46 & 63);
}

struct bloom *bloom_new(void)
{
    return memset(freelist_take(sizeof(struct bloom)), 0, sizeof(struct bloom));
}

void bloom_free(struct bloom **bloom)
{
    if (*bloom)
        freelist_give(*bloom, sizeof **bloom);
    *bloom = NULL;
}

void bloom_add(struct bloom *bloom, const char *key, size_t length)
{
    uint64_t hash = XXH3_64bits(key, length);
    bloom->words[hash % WORDS] |= bits_of(hash);
}

bool bloom_may_have(const struct bloom *bloom, const char *key, size_t length)
{
    uint64_t hash = XXH3_64bits(key, length);
    return (bloom->words[hash % WORDS] & bits_of(hash)) == bits_of(hash);
}
