#include "placement/snapshot.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "placement/accesses.h"
#include "placement/mirror_counts.h"
#include "placement/pool_counts.h"

static void hold_nodes(struct snapshot *snapshot, const struct layout *layout)
{
    for (size_t i = 0; i < layout->pool_count; i++) {
        for (size_t j = 0; j < layout->pools[i].node_count; j++) {
            struct node *node = &layout->pools[i].nodes[j];
            node->server = server_acquire(&node->address);
            node->ledger_id = node->server->ledger->id;
            snapshot->servers = xreallocarray(snapshot->servers, snapshot->server_count + 1,
                                              sizeof(struct server *));
            snapshot->servers[snapshot->server_count++] = node->server;
        }
    }
}

static int by_id(const void *left, const void *right)
{
    uint32_t a = (*(struct server *const *)left)->id;
    uint32_t b = (*(struct server *const *)right)->id;
    return (a > b) - (a < b);
}

static void sort_servers(struct snapshot *snapshot)
{
    if (snapshot->server_count == 0)
        return;
    qsort(snapshot->servers, snapshot->server_count, sizeof(struct server *), by_id);
    size_t kept = 1;
    for (size_t i = 1; i < snapshot->server_count; i++) {
        if (snapshot->servers[i] == snapshot->servers[kept - 1])
            server_release(snapshot->servers[i]);
        else
            snapshot->servers[kept++] = snapshot->servers[i];
    }
    snapshot->server_count = kept;
}

/* For a pool whose hand-over has been worked out. */
static void succeed_namesake(struct snapshot *snapshot, struct pool *pool,
                             const struct snapshot *before)
{
    const struct pool *namesake = layout_pool_named(before->layout, pool->config->name);
    snapshot->rerouted_at[pool->index] = snapshot->generation;
    if (!namesake)
        return;
    /* Or jobs from before and after a reload would hold different locks for one key. */
    pool->lock_space = namesake->lock_space;
    if (pool_placed_alike(pool, snapshot->layout, before->layout) &&
        snapshot->handovers[pool->index].progress == before->handovers[namesake->index].progress)
        snapshot->rerouted_at[pool->index] = before->rerouted_at[namesake->index];
}

static void bind_mirror(const struct snapshot *snapshot, struct pool *mirror)
{
    mirror->mirroring.counts = mirror_counts_of(mirror->mirror_of->space, mirror->space);
    for (size_t i = 0; i < mirror->node_count; i++)
        mirror->mirroring.is_in_use |= snapshot_clients_use(snapshot, mirror->nodes[i].server);
}

static void hold_all(struct snapshot *snapshot)
{
    hold_nodes(snapshot, snapshot->wanted);
    hold_nodes(snapshot, snapshot->layout);
    for (size_t i = 0; i < snapshot->part_count; i++)
        for (size_t j = 0; j < snapshot->parts[i].history.other_count; j++)
            hold_nodes(snapshot, snapshot->parts[i].history.others[j]);
    sort_servers(snapshot);
}

static const struct history *history_of(const struct snapshot *snapshot, const struct pool *pool)
{
    static const struct history none;
    for (size_t i = 0; i < snapshot->part_count; i++)
        if (snapshot->parts[i].lease == pool->lease)
            return &snapshot->parts[i].history;
    return &none;
}

struct snapshot *snapshot_create(const struct snapshot *before, struct layout *layout,
                                 struct layout *wanted, struct domain_part *parts,
                                 size_t part_count)
{
    struct snapshot *snapshot = xmalloc(sizeof *snapshot);
    *snapshot = (struct snapshot){
        .generation = before ? before->generation + 1 : 1,
        .layout = layout,
        .wanted = wanted,
        .handovers = xcalloc(layout->pool_count, sizeof *snapshot->handovers),
        .rerouted_at = xcalloc(layout->pool_count, sizeof *snapshot->rerouted_at),
        .parts = parts,
        .part_count = part_count,
    };
    hold_all(snapshot);
    struct pool *end = layout->pools + layout->pool_count;
    for (struct pool *pool = layout->pools; pool < end; pool++) {
        pool->counts = pool_counts_of(pool->space);
        snapshot->longest_timeout = MAX(snapshot->longest_timeout, pool->config->timeout);
        snapshot->longest_deadline = MAX(snapshot->longest_deadline, pool->config->deadline);
        handover_init(&snapshot->handovers[pool->index], pool, layout, snapshot_routing(before),
                      history_of(snapshot, pool), clock_refresh());
        if (before)
            succeed_namesake(snapshot, pool, before);
    }
    for (struct pool *pool = layout->pools; pool < end; pool++)
        if (pool->mirror_of)
            bind_mirror(snapshot, pool);
    accesses_assign(wanted);
    accesses_complete(layout);
    for (size_t i = 0; i < part_count; i++)
        for (size_t j = 0; j < parts[i].history.other_count; j++)
            accesses_complete(parts[i].history.others[j]);
    return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        handover_destroy(&snapshot->handovers[i]);
    for (size_t i = 0; i < snapshot->server_count; i++)
        server_release(snapshot->servers[i]);
    for (size_t i = 0; i < snapshot->part_count; i++)
        for (size_t j = 0; j < snapshot->parts[i].history.other_count; j++)
            layout_release(snapshot->parts[i].history.others[j]);
    layout_release(snapshot->layout);
    layout_release(snapshot->wanted);
    free(snapshot->handovers);
    free(snapshot->rerouted_at);
    free(snapshot->servers);
    free(snapshot->parts);
    free(snapshot);
}

struct server *snapshot_server(const struct snapshot *snapshot, uint32_t id)
{
    if (snapshot->server_count == 0)
        return NULL;
    struct server *wanted = &(struct server){.id = id};
    struct server **found =
        bsearch(&wanted, snapshot->servers, snapshot->server_count, sizeof(struct server *), by_id);
    return found ? *found : NULL;
}

bool snapshot_has_node(const struct snapshot *snapshot, const struct server *server)
{
    const struct layout *layout = snapshot->layout;
    for (size_t i = 0; i < layout->pool_count; i++)
        if (pool_has_server(&layout->pools[i], server))
            return true;
    return false;
}

bool layout_gives_keys_to(const struct layout *layout, const struct server *server)
{
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        for (size_t i = 0; i < pool->node_count; i++)
            if (pool->nodes[i].weight > 0 && server_is_same(pool->nodes[i].server, server))
                return true;
    return false;
}

bool snapshot_needs_server(const struct snapshot *snapshot, const struct server *server)
{
    const struct handover *end = snapshot->handovers + snapshot->layout->pool_count;
    for (const struct handover *handover = snapshot->handovers; handover < end; handover++)
        if (handover_needs_servers(handover) && handover_has_server(handover, server))
            return true;
    return layout_gives_keys_to(snapshot->layout, server);
}

bool snapshot_pool_uses(const struct snapshot *snapshot, const struct pool *pool,
                        const struct server *server)
{
    return pool_has_server(pool, server) ||
           handover_has_server(&snapshot->handovers[pool->index], server);
}

bool snapshot_clients_use(const struct snapshot *snapshot, const struct server *server)
{
    const struct layout *layout = snapshot->layout;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        if (!pool->mirror_of && snapshot_pool_uses(snapshot, pool, server))
            return true;
    return false;
}

bool pool_has_server(const struct pool *pool, const struct server *server)
{
    for (size_t i = 0; i < pool->node_count; i++)
        if (server_is_same(pool->nodes[i].server, server))
            return true;
    return false;
}

bool server_is_among(const struct server *server, const struct node *const *nodes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (server_is_same(nodes[i]->server, server))
            return true;
    return false;
}

bool snapshot_pool_is_live(const struct snapshot *snapshot, const struct pool *pool)
{
    const struct handover *handover = &snapshot->handovers[pool->index];
    bool is_live = false;
    for (size_t i = 0; i < pool->node_count; i++)
        is_live |= !pool->nodes[i].server->down;
    for (size_t i = 0; i < handover->server_count; i++)
        is_live |= !handover->servers[i]->down;
    return is_live;
}
