#include "base/table_hash.h"

#include <sodium.h>
#include <xxhash.h>

static uint64_t seed;

__attribute__((constructor)) static void choose_seed(void)
{
    seed = (uint64_t)randombytes_uniform(UINT32_MAX) << 32;
}

uint64_t table_hash(const char *key, size_t length, uint32_t space)
{
    return XXH3_64bits_withSeed(key, length, seed | space);
}
