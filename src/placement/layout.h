/*
 * Where every key belongs under one configuration. Immutable once workers see it; only the main
 * thread retains and releases it. The offline commands use it too.
 *
 * A key belongs to a space. In space 0, its prefix chooses its pool. A port that serves one pool
 * puts its keys in that pool's own space, so the same key on two such ports is two items.
 */
#pragma once

#include "placement/pool.h"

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
    const struct pool *default_pool; /* that takes the keys which no prefix does, or NULL */
    struct pool_prefix *prefixes;    /* in byte order */
    size_t prefix_count;
    uint64_t prefix_fingerprint; /* equal when two layouts give every key the same pool name */
};

/* Retains `config`. `discovered` is NULL, or has an entry for each of its pools. */
struct layout *layout_build(struct config *config, const struct discovery *discovered);

/*
 * Takes over `layout`, and returns it or a replacement in which each pool whose `discover` has
 * found nothing has what that name gave in `earlier`, which may be NULL.
 */
struct layout *layout_keep_discovered(struct layout *layout, const struct layout *earlier);

struct layout *layout_retain(struct layout *layout);
void layout_release(struct layout *layout);

/* Each returns NULL when there is no such pool. */
const struct pool *layout_pool_named(const struct layout *layout, const char *name);
const struct pool *layout_pool_in_space(const struct layout *layout, uint32_t space);
const struct pool *layout_match_prefix(const struct layout *layout, const char *key, size_t length);

/* Whether some port serves that pool alone, so that it may have keys in its own space. */
static inline bool layout_has_port(const struct layout *layout, const struct pool *pool)
{
    return pool->config->port_only || config_has_port(layout->config, pool->config->name);
}

/* For a key in space 0. NULL when no pool takes it. */
static inline const struct pool *layout_pool_for_key(const struct layout *layout, const char *key,
                                                     size_t length)
{
    const struct pool *pool =
        layout->prefix_count ? layout_match_prefix(layout, key, length) : NULL;
    return pool ? pool : layout->default_pool;
}

/* The same for a key in any space. */
static inline const struct pool *layout_pool_for(const struct layout *layout, uint32_t space,
                                                 const char *key, size_t length)
{
    return space ? layout_pool_in_space(layout, space) : layout_pool_for_key(layout, key, length);
}

/* The space of one of the pool's keys. It is 0 if the prefix leads there too, as it is one item. */
static inline uint32_t layout_space_of(const struct layout *layout, const struct pool *pool,
                                       const char *key, size_t length)
{
    return layout_pool_for_key(layout, key, length) == pool ? 0 : pool->space;
}
