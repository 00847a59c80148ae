/*
 * A pool that gets a share of another's traffic, and serves no clients. Its keys lie in its own
 * space. Each write of a key in the share reaches it or goes on its record, so it *keeps* those
 * keys as an owner does (era.h). That is why a promotion's watermark spares them, and no others.
 */
#pragma once

#include <xxhash.h>

#include "cluster/layout.h"

/* A larger share has all the keys of a smaller one. Stored placements depend on this choice. */
static inline bool mirror_share_has(unsigned share, const char *key, size_t length)
{
    enum { SEED = 0x6d697272 }; /* or the share would follow the ring */
    return share == SHARE_UNIT || XXH3_64bits_withSeed(key, length, SEED) % SHARE_UNIT < share;
}

/* What a change means for the items on the servers of a pool that is a mirror, or was one. */
enum mirror_turn {
    MIRROR_AS_BEFORE,
    MIRROR_GAINS,  /* only those are good whose keys it kept until now */
    MIRROR_AFRESH, /* none are */
};

/* `before` is NULL at the start. */
enum mirror_turn mirror_turn(const struct pool *pool, const struct layout *layout,
                             const struct layout *before);
