/* One pool of a layout: its nodes, their ring, and which of them hold a key. */
#pragma once

#include "config/config.h"
#include "server/lease.h"

struct mirror_counts;
struct pool_counts;
struct server;

/* A server's part in one pool. */
struct node {
    struct server *server; /* set by snapshot_create(); NULL offline */
    uint32_t ledger_id;    /* of that server, which the layout may outlive */
    uint64_t cas_offset;   /* a 52-bit hash of the name and the address */
    char *name;
    const char *zone; /* or NULL */
    size_t zone_id;   /* equal within a zone; a node without one has an id to itself */
    uint64_t weight;
    double share; /* of the pool's positions, from 0 to 1 */
    struct address address;
};

/* Of a pool that is a mirror, and else zeros: see mirror.h. */
struct mirroring {
    unsigned share;               /* of the source's keys, out of SHARE_UNIT */
    bool is_in_use;               /* clients use one of its servers; set by snapshot_create() */
    size_t bytes_max;             /* in its queue */
    struct mirror_counts *counts; /* set by snapshot_create() */
};

struct pool {
    const struct pool_config *config;
    struct lease *lease;        /* of its domain: see lease.h */
    uint64_t term;              /* of that lease, under which this placement holds */
    size_t index;               /* in layout->pools */
    uint32_t space;             /* see layout.h */
    uint32_t lock_space;        /* at first its space if only its ports reach it, and else 0 */
    struct ring *ring;          /* NULL while `discover` has found nothing */
    struct key_hasher hasher;   /* the file's, with the nodes */
    const struct pool *mirror;  /* or NULL */
    struct pool_counts *counts; /* set by snapshot_create() */
    struct node *nodes;
    size_t node_count;
    size_t owner_count;   /* of the nodes, those with a point on the ring */
    size_t zone_count;    /* of those owners */
    bool looks_ahead;     /* hashing a key twice costs less than waiting for its part of the ring */
    bool undiscovered;    /* it has `discover`, and the layout was built without asking DNS */
    uint64_t fingerprint; /* equal when two pools send every key to the same addresses */
    uint32_t change;      /* the map's id for the last change of its placement */
    const struct pool *mirror_of; /* or NULL */
    struct mirroring mirroring;
};

/* What `discover` has found for one pool. */
struct discovery {
    struct address *addresses;
    size_t count;
};

/* `pool` starts zeroed. `discovered` is NULL when DNS was not asked. */
void pool_init(struct pool *pool, const struct pool_config *config,
               const struct discovery *discovered);
void pool_destroy(struct pool *pool);

static inline size_t pool_count_discovered(const struct pool *pool)
{
    return pool->node_count - pool->config->server_count;
}

/* The key's position on the ring. */
static inline uint32_t pool_position(const struct pool *pool, const char *key, size_t length)
{
    return key_position(&pool->hasher, key, length);
}

/* NULL while the pool has no servers. */
static inline const struct node *pool_owner(const struct pool *pool, uint32_t position)
{
    if (!pool->ring)
        return NULL;
    return &pool->nodes[ring_owner(pool->ring, ring_find(pool->ring, position))];
}

/* Whether a key of the pool is kept on several servers. */
static inline bool pool_is_replicated(const struct pool *pool)
{
    return pool->config->replicas > 1 && pool->owner_count > 1 && !pool->mirror_of;
}

/* The owner, then the other replicas. Returns how many there are. */
size_t pool_replicas(const struct pool *pool, uint32_t position,
                     const struct node *replicas[REPLICAS_MAX]);

/* The same, for the positions that a point of its ring takes. */
size_t pool_replicas_at(const struct pool *pool, size_t point,
                        const struct node *replicas[REPLICAS_MAX]);

/* The first node clockwise from `position` that is on another server than `owner`, or NULL. */
const struct node *pool_successor(const struct pool *pool, uint32_t position,
                                  const struct node *owner);

/* Whether it may serve now. `until` is read first: a new term is written before its lease. */
static inline bool pool_has_lease(const struct pool *pool)
{
    return clock_now() < pool->lease->until[pool->term % 2] && pool->term + 1 >= pool->lease->term;
}

/* For a pool without a lease: whether it will never have one again. */
static inline bool pool_is_void(const struct pool *pool)
{
    return pool->term < pool->lease->term || pool->lease->is_refused;
}
