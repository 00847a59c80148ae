/*
 * Where every key belongs under one configuration. Immutable once workers see it; only the main
 * thread retains and releases it. The offline commands use it too.
 */
#pragma once

#include "config/config.h"

struct server;

/* A server's part in one pool. */
struct member {
    struct server *server; /* set by snapshot_create(); NULL offline */
    uint64_t cas_offset;   /* a 52-bit hash of the name and the address */
    char *name;
    const char *zone; /* or NULL */
    size_t zone_id;   /* equal within a zone; a member without one has an id to itself */
    uint64_t weight;
    double share; /* of the pool's positions, from 0 to 1 */
    struct address address;
};

struct pool {
    const struct pool_config *config;
    size_t index;      /* in layout->pools */
    struct ring *ring; /* NULL while `discover` has found nothing */
    struct member *members;
    size_t member_count;
    size_t owner_count;   /* of the members, those with a point on the ring */
    size_t zone_count;    /* of those owners */
    bool undiscovered;    /* it has `discover`, and the layout was built without asking DNS */
    uint64_t fingerprint; /* equal when two pools send every key to the same addresses */
};

struct pool_prefix {
    const char *text;
    size_t length;
    const struct pool *pool;
    const struct pool_prefix *parent; /* the longest other prefix that starts this one, or NULL */
};

struct layout {
    unsigned references;
    struct config *config;
    struct pool *pools; /* in the order of config->pools */
    size_t pool_count;
    const struct pool *default_pool; /* the one without a prefix, or NULL */
    struct pool_prefix *prefixes;    /* in byte order */
    size_t prefix_count;
    uint64_t prefix_fingerprint; /* equal when two layouts give every key the same pool name */
};

/* What `discover` has found for one pool. */
struct discovery {
    struct address *addresses;
    size_t count;
};

/* Retains `config`. `discovered` is NULL, or has an entry for each of its pools. */
struct layout *layout_build(struct config *config, const struct discovery *discovered);
struct layout *layout_retain(struct layout *layout);
void layout_release(struct layout *layout);

/* Each returns NULL when there is no such pool. */
const struct pool *layout_pool_named(const struct layout *layout, const char *name);
const struct pool *layout_match_prefix(const struct layout *layout, const char *key, size_t length);

/* NULL when no pool takes the key. */
static inline const struct pool *layout_pool_for_key(const struct layout *layout, const char *key,
                                                     size_t length)
{
    const struct pool *pool =
        layout->prefix_count ? layout_match_prefix(layout, key, length) : NULL;
    return pool ? pool : layout->default_pool;
}

static inline uint32_t pool_position(const struct pool *pool, const char *key, size_t length)
{
    return key_position(&pool->config->placement.hasher, key, length);
}

/* NULL while the pool has no servers. */
static inline const struct member *pool_owner(const struct pool *pool, uint32_t position)
{
    if (!pool->ring)
        return NULL;
    return &pool->members[ring_owner(pool->ring, ring_find(pool->ring, position))];
}

/* The owner, then the other replicas. Returns how many there are. */
size_t pool_replicas(const struct pool *pool, uint32_t position,
                     const struct member *replicas[REPLICAS_MAX]);

/* The first member clockwise from `position` that `accept` takes, or NULL. */
const struct member *pool_first_accepted(const struct pool *pool, uint32_t position,
                                         bool (*accept)(const struct member *member));
