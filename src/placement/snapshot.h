/*
 * Everything that routes a request, swapped whole. The main thread makes snapshots, and frees one
 * once views_oldest_generation() has passed it. Workers only read them.
 */
#pragma once

#include "placement/handover.h"
#include "placement/layout.h"
#include "server/server.h"

struct domain;

/* One map's part in a snapshot. Its pools are those with this lease. */
struct domain_part {
    struct domain *domain; /* see map/domain.h */
    struct lease *lease;
    uint64_t term;
    uint64_t wanted_count; /* the domain's `wanted.count` when this was built */
    bool lacks_secret;     /* the file lacks a hash_key of the map's, so the pools cannot serve */
    struct history history;
};

struct snapshot {
    uint64_t generation;        /* counts from 1 */
    uint64_t longest_timeout;   /* of any pool: for calls that belong to none */
    uint64_t longest_deadline;  /* likewise */
    struct layout *layout;      /* as the maps have it */
    struct layout *wanted;      /* as this proxy's file has it */
    struct handover *handovers; /* one for each pool of the layout */
    uint64_t *rerouted_at;   /* for each pool, the last generation to change how it routes, or 0 */
    struct server **servers; /* of all its layouts, ordered by id */
    size_t server_count;
    struct domain_part *parts;
    size_t part_count;
};

/*
 * The successor of `before`, which is NULL at start. Binds the nodes of the layouts, which no
 * other snapshot may have, to servers. Takes over those, and `parts` with theirs.
 */
struct snapshot *snapshot_create(const struct snapshot *before, struct layout *layout,
                                 struct layout *wanted, struct domain_part *parts,
                                 size_t part_count);
void snapshot_free(struct snapshot *snapshot);

static inline struct routing snapshot_routing(const struct snapshot *snapshot)
{
    return snapshot ? (struct routing){snapshot->layout, snapshot->handovers} : (struct routing){0};
}

/* NULL when the snapshot has no such server. */
struct server *snapshot_server(const struct snapshot *snapshot, uint32_t id);

/* Whether a pool has the server now. False for one that only a hand-over keeps. */
bool snapshot_has_node(const struct snapshot *snapshot, const struct server *server);

/* Whether the server is a node of one of the pools, with a weight above 0. */
bool layout_gives_keys_to(const struct layout *layout, const struct server *server);

/* Whether a hit may still depend on the server. It can be switched off once not. */
bool snapshot_needs_server(const struct snapshot *snapshot, const struct server *server);

/* Whether a pool that is no mirror uses the server. */
bool snapshot_clients_use(const struct snapshot *snapshot, const struct server *server);

/* Whether the server is a node of the pool, or one that its hand-over still needs. */
bool snapshot_pool_uses(const struct snapshot *snapshot, const struct pool *pool,
                        const struct server *server);

/* Whether any of those is not down. */
bool snapshot_pool_is_live(const struct snapshot *snapshot, const struct pool *pool);

/* Both count an alias of the server too. */
bool pool_has_server(const struct pool *pool, const struct server *server);
bool server_is_among(const struct server *server, const struct node *const *nodes, size_t count);
