#include "cluster/snapshot.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"

/* Takes over a reference to `server`. */
static void hold(struct snapshot *snapshot, struct server *server)
{
    snapshot->servers =
        xreallocarray(snapshot->servers, snapshot->server_count + 1, sizeof(struct server *));
    snapshot->servers[snapshot->server_count++] = server;
}

static void hold_members(struct snapshot *snapshot, const struct layout *layout)
{
    for (size_t i = 0; i < layout->pool_count; i++) {
        for (size_t j = 0; j < layout->pools[i].member_count; j++) {
            struct member *member = &layout->pools[i].members[j];
            struct server *server = server_acquire(&member->address);
            /* Workers may be reading a layout that is bound already. */
            if (member->server != server)
                member->server = server;
            hold(snapshot, server);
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

/* Whether a request of `pool` could reach servers that it did not under `before`. */
static bool is_rerouted(const struct snapshot *snapshot, const struct pool *pool,
                        const struct snapshot *before)
{
    const struct handover_progress *progress = snapshot->handovers[pool->index].progress;
    return !pool_placed_alike(pool, snapshot->layout, before->layout) ||
           (progress && progress->references == 1);
}

static uint64_t copy_barrier(const struct snapshot *snapshot, const struct pool *pool,
                             const struct snapshot *before)
{
    uint64_t barrier = 0;
    for (size_t i = 0; i < before->layout->pool_count; i++) {
        const struct pool *former = &before->layout->pools[i];
        if (!pool_may_take_keys(pool, snapshot->layout, former, before->layout))
            continue;
        const struct handover_progress *progress = before->handovers[i].progress;
        if ((progress && progress != snapshot->handovers[pool->index].progress) ||
            (former->config->replicas > 1 && is_rerouted(snapshot, pool, before)))
            return snapshot->generation;
        barrier = MAX(barrier, before->copy_barriers[i]);
    }
    return barrier;
}

static void set_barriers(struct snapshot *snapshot, const struct snapshot *before)
{
    const struct layout *layout = snapshot->layout;
    snapshot->placement_generation = before ? before->placement_generation : snapshot->generation;
    snapshot->copy_barriers = xcalloc(layout->pool_count, sizeof *snapshot->copy_barriers);
    for (size_t i = 0; before && i < layout->pool_count; i++) {
        if (is_rerouted(snapshot, &layout->pools[i], before))
            snapshot->placement_generation = snapshot->generation;
        snapshot->copy_barriers[i] = copy_barrier(snapshot, &layout->pools[i], before);
    }
}

struct snapshot *snapshot_create(const struct snapshot *before, struct layout *layout,
                                 struct layout *peer, uint64_t now)
{
    struct snapshot *snapshot = xcalloc(1, sizeof *snapshot);
    snapshot->generation = before ? before->generation + 1 : 1;
    snapshot->layout = layout_retain(layout);
    hold_members(snapshot, layout);
    if (peer)
        hold_members(snapshot, peer);

    snapshot->handovers = xcalloc(layout->pool_count, sizeof *snapshot->handovers);
    for (size_t i = 0; i < layout->pool_count; i++) {
        snapshot->longest_timeout =
            MAX(snapshot->longest_timeout, layout->pools[i].config->timeout);
        struct handover *handover = &snapshot->handovers[i];
        handover_init(handover, &layout->pools[i], layout, before, peer, now);
        for (size_t j = 0; j < handover->server_count; j++)
            hold(snapshot, server_retain(handover->servers[j]));
    }
    sort_servers(snapshot);
    set_barriers(snapshot, before);
    return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        handover_destroy(&snapshot->handovers[i]);
    for (size_t i = 0; i < snapshot->server_count; i++)
        server_release(snapshot->servers[i]);
    layout_release(snapshot->layout);
    free(snapshot->handovers);
    free(snapshot->copy_barriers);
    free(snapshot->servers);
    free(snapshot);
}

uint64_t snapshot_expiry(const struct snapshot *snapshot)
{
    uint64_t expiry = UINT64_MAX;
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (snapshot->handovers[i].progress)
            expiry = MIN(expiry, snapshot->handovers[i].deletes_until);
    return expiry;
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

bool snapshot_is_member(const struct snapshot *snapshot, const struct server *server)
{
    const struct layout *layout = snapshot->layout;
    for (size_t i = 0; i < layout->pool_count; i++)
        if (pool_has_server(&layout->pools[i], server))
            return true;
    return false;
}

bool snapshot_needs_server(const struct snapshot *snapshot, const struct server *server,
                           uint64_t now)
{
    const struct handover *end = snapshot->handovers + snapshot->layout->pool_count;
    for (const struct handover *handover = snapshot->handovers; handover < end; handover++)
        for (size_t i = 0; handover_needs_servers(handover, now) && i < handover->server_count; i++)
            if (handover->servers[i] == server)
                return true;
    return snapshot_is_member(snapshot, server);
}

bool pool_has_server(const struct pool *pool, const struct server *server)
{
    for (size_t i = 0; i < pool->member_count; i++)
        if (server_is_same(pool->members[i].server, server))
            return true;
    return false;
}
