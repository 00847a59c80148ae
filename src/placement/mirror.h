/* A pool that gets a share of another's traffic, and serves no clients. */
#pragma once

#include <xxhash.h>

#include "placement/layout.h"

/* Whether the key is in a mirror's share. A larger share has all the keys of a smaller one. */
static inline bool mirror_share_has(unsigned share, const char *key, size_t length)
{
    enum { SEED = 0x6d697272 }; /* or the share would follow the ring */
    return share == SHARE_UNIT || XXH3_64bits_withSeed(key, length, SEED) % SHARE_UNIT < share;
}
