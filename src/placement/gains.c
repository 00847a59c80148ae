#include "placement/gains.h"

#include <sys/param.h>

static inline bool is_replica_at(const struct pool *pool, size_t point, uint32_t ledger_id)
{
    if (pool->config->replicas == 1)
        return pool->nodes[ring_owner(pool->ring, point)].ledger_id == ledger_id;
    const struct node *replicas[REPLICAS_MAX];
    for (size_t i = pool_replicas_at(pool, point, replicas); i > 0; i--)
        if (replicas[i - 1]->ledger_id == ledger_id)
            return true;
    return false;
}

static bool is_replica_under(const struct layout *layout, uint32_t ledger_id, uint32_t space,
                             const char *key, size_t length)
{
    const struct pool *pool = layout_pool_for(layout, space, key, length);
    return pool && !pool->mirror_of && pool->ring &&
           is_replica_at(pool, ring_find(pool->ring, pool_position(pool, key, length)), ledger_id);
}

bool routing_keeps(struct routing routing, uint32_t ledger_id, uint32_t space, const char *key,
                   size_t length)
{
    const struct pool *pool = layout_pool_for(routing.layout, space, key, length);
    const struct handover *handover = pool ? &routing.handovers[pool->index] : NULL;
    for (size_t i = 0; handover && i < handover->previous_count; i++)
        if (is_replica_under(handover->previous[i], ledger_id, space, key, length))
            return true;
    return is_replica_under(routing.layout, ledger_id, space, key, length);
}

/* Whether a key has the same position in both pools, on rings that are made of arcs. */
static bool have_arcs_in_common(const struct pool *a, const struct pool *b)
{
    return a->ring && b->ring && !ring_is_modular(a->ring) && !ring_is_modular(b->ring) &&
           key_hasher_fingerprint(&a->config->placement.hasher) ==
               key_hasher_fingerprint(&b->config->placement.hasher);
}

/* The first point from `point` on that lies beyond `position`, or else the point count. */
static size_t point_beyond(const struct ring *ring, size_t point, uint32_t position)
{
    while (point < ring_point_count(ring) && ring->points[point].position <= position)
        point++;
    return point;
}

/* Goes round both rings at once, by the stretches on which neither changes hands. */
static void find_gains_on_arcs(const struct pool *before, const struct pool *after, bool *gains)
{
    size_t old_count = ring_point_count(before->ring);
    size_t new_count = ring_point_count(after->ring);
    for (size_t old_point = 0, new_point = 0; old_point < old_count || new_point < new_count;) {
        const struct node *replicas[REPLICAS_MAX];
        for (size_t i = pool_replicas_at(after, new_point < new_count ? new_point : 0, replicas);
             i > 0; i--)
            if (!is_replica_at(before, old_point < old_count ? old_point : 0,
                               replicas[i - 1]->ledger_id))
                gains[replicas[i - 1] - after->nodes] = true;
        uint32_t end =
            MIN(before->ring->points[old_point].position, after->ring->points[new_point].position);
        old_point = point_beyond(before->ring, old_point, end);
        new_point = point_beyond(after->ring, new_point, end);
    }
}

static bool kept_whole_pool(struct routing routing, const struct layout *layout,
                            const struct pool *pool, const struct pool *namesake)
{
    const struct handover *history = &routing.handovers[namesake->index];
    for (size_t i = 0; i < history->previous_count; i++)
        if (pool_placed_alike(pool, layout, history->previous[i]))
            return true;
    return pool_placed_alike(pool, layout, routing.layout);
}

void routing_find_gains(struct routing routing, const struct layout *layout,
                        const struct pool *pool, bool *gains)
{
    const struct pool *namesake =
        pool->config->port_only || layout->prefix_fingerprint == routing.layout->prefix_fingerprint
            ? layout_pool_named(routing.layout, pool->config->name)
            : NULL;
    if (namesake && kept_whole_pool(routing, layout, pool, namesake))
        return;
    if (namesake && have_arcs_in_common(namesake, pool)) {
        find_gains_on_arcs(namesake, pool, gains);
        return;
    }
    for (size_t i = 0; i < pool->node_count; i++)
        gains[i] = pool->nodes[i].weight > 0;
}
