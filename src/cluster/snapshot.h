/*
 * Everything that routes a request, swapped whole. The main thread makes snapshots, and frees one
 * once workers_oldest_generation() has passed it. Workers only read them.
 */
#pragma once

#include "cluster/handover.h"
#include "cluster/layout.h"
#include "cluster/regained.h"
#include "cluster/server.h"

struct snapshot {
    uint64_t generation;       /* counts from 1 */
    uint64_t longest_timeout;  /* of any pool: for calls that belong to none */
    uint64_t longest_deadline; /* likewise */
    struct layout *layout;
    struct handover *handovers; /* one for each pool of the layout */
    uint64_t *rerouted_at;   /* for each pool, the last generation to change how it routes, or 0 */
    struct server **servers; /* all in use, previous owners included, ordered by id */
    struct regained *regained; /* one for each of those */
    size_t server_count;
    bool shared;                              /* other proxies of a group route alike */
    bool is_switching;                        /* or some of them by another placement */
    bool leaves_sweep;                        /* to one of them */
    const struct snapshot *_Atomic successor; /* NULL until one is made */
};

/*
 * The successor of `before`, which is NULL at start. `peer` is the layout of the `handover_with`
 * file, or NULL. Retains the layouts and binds their members to servers.
 */
struct snapshot *snapshot_create(struct snapshot *before, struct layout *layout,
                                 struct layout *peer, uint64_t now);

struct shared_mark {
    struct ledger *ledger;
    struct watermark *watermark;
    struct era *era; /* as in a regained_mark */
};

/* All that a group has agreed on. Its layouts are bound to servers already. */
struct shared_routing {
    struct layout *layout;
    struct shared_history history;
    const struct shared_mark *marks;
    size_t mark_count;
    bool sweeps; /* this member does */
};

/* snapshot_create() for a member of a group, which adds no watermarks of its own. */
struct snapshot *snapshot_create_shared(struct snapshot *before,
                                        const struct shared_routing *shared, uint64_t now);

void snapshot_free(struct snapshot *snapshot);

/* Arms the watermarks that the snapshot has added: see regained_begin(). */
void snapshot_begin(const struct snapshot *snapshot);

/* When a hand-over ends, so that a successor with the same layouts is due; or UINT64_MAX. */
uint64_t snapshot_expiry(const struct snapshot *snapshot);

/* NULL when the snapshot has no such server. */
struct server *snapshot_server(const struct snapshot *snapshot, uint32_t id);

/* False for a server that only a hand-over keeps. */
bool snapshot_is_member(const struct snapshot *snapshot, const struct server *server);

/* False for a member without weight too. */
bool snapshot_gives_keys_to(const struct snapshot *snapshot, const struct server *server);

/* Whether a hit may still depend on the server. It can be switched off once not. */
bool snapshot_needs_server(const struct snapshot *snapshot, const struct server *server,
                           uint64_t now);

/* Whether a pool that is no mirror uses the server. */
bool snapshot_clients_use(const struct snapshot *snapshot, const struct server *server);

/* Whether mirrors alone use the server, so that no client may be kept waiting for it. */
bool snapshot_only_mirrors_to(const struct snapshot *snapshot, const struct server *server);

/* Whether the server is a member of the pool, or one that its hand-over still needs. */
bool snapshot_pool_uses(const struct snapshot *snapshot, const struct pool *pool,
                        const struct server *server);

bool pool_has_server(const struct pool *pool, const struct server *server);
