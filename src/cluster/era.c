#include "cluster/era.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "cluster/mirror.h"

static struct layout *hold(struct era *era, struct layout *layout)
{
    era->fingerprint = XXH3_64bits_withSeed(&layout->prefix_fingerprint,
                                            sizeof layout->prefix_fingerprint, era->fingerprint);
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        const char *name = pool->config->name;
        era->fingerprint += XXH3_64bits_withSeed(name, strlen(name),
                                                 pool->fingerprint + pool->mirroring.fingerprint);
        era->point_count += pool->ring ? ring_point_count(pool->ring) : 0;
    }
    return layout_retain(layout);
}

struct era *era_new(struct layout *layout, const struct handover *handovers)
{
    struct era *era = xcalloc(1, sizeof *era + layout->pool_count * sizeof *era->pools);
    era->references = 1;
    era->layout = hold(era, layout);
    for (size_t i = 0; handovers && i < layout->pool_count; i++) {
        struct era_pool *pool = &era->pools[i];
        pool->previous_count = handovers[i].previous_count;
        pool->previous = xcalloc(pool->previous_count, sizeof(struct layout *));
        for (size_t j = 0; j < pool->previous_count; j++) {
            const char *name = layout->pools[i].config->name;
            era->fingerprint = XXH3_64bits_withSeed(name, strlen(name), era->fingerprint);
            pool->previous[j] = hold(era, handovers[i].previous[j]);
        }
    }
    return era;
}

struct era *era_of_layouts(struct layout *const *layouts, size_t count)
{
    struct handover *handovers = xcalloc(layouts[0]->pool_count, sizeof *handovers);
    for (size_t i = 0; i < layouts[0]->pool_count; i++) {
        handovers[i].previous_count = count - 1;
        memcpy(handovers[i].previous, layouts + 1, (count - 1) * sizeof(struct layout *));
    }
    struct era *era = era_new(layouts[0], handovers);
    free(handovers);
    return era;
}

struct era *era_retain(struct era *era)
{
    if (era)
        era->references++;
    return era;
}

void era_release(struct era *era)
{
    if (!era || --era->references > 0)
        return;
    for (size_t i = 0; i < era->layout->pool_count; i++) {
        for (size_t j = 0; j < era->pools[i].previous_count; j++)
            layout_release(era->pools[i].previous[j]);
        free(era->pools[i].previous);
    }
    layout_release(era->layout);
    free(era);
}

static inline bool is_replica_at(const struct pool *pool, size_t point, uint32_t ledger_id)
{
    if (pool->config->replicas == 1)
        return pool->members[ring_owner(pool->ring, point)].ledger_id == ledger_id;
    const struct member *replicas[REPLICAS_MAX];
    for (size_t i = pool_replicas_at(pool, point, replicas); i > 0; i--)
        if (replicas[i - 1]->ledger_id == ledger_id)
            return true;
    return false;
}

static bool is_replica(const struct pool *pool, uint32_t position, uint32_t ledger_id)
{
    return pool->ring && is_replica_at(pool, ring_find(pool->ring, position), ledger_id);
}

static bool kept_in(const struct era *era, const struct pool *pool, uint32_t ledger_id,
                    uint32_t space, const char *key, size_t length)
{
    if (pool->mirror_of && !mirror_share_has(pool->mirroring.kept_share, key, length))
        return false;
    if (is_replica(pool, pool_position(pool, key, length), ledger_id))
        return true;
    const struct era_pool *history = &era->pools[pool->index];
    for (size_t i = 0; i < history->previous_count; i++) {
        const struct pool *former = layout_pool_for(history->previous[i], space, key, length);
        if (former && is_replica(former, pool_position(former, key, length), ledger_id))
            return true;
    }
    return false;
}

bool era_kept(const struct era *era, uint32_t ledger_id, uint32_t space, const char *key,
              size_t length)
{
    const struct pool *pool = layout_pool_for(era->layout, space, key, length);
    return pool && (kept_in(era, pool, ledger_id, space, key, length) ||
                    (pool->mirror &&
                     kept_in(era, pool->mirror, ledger_id, pool->mirror->space, key, length)));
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
        const struct member *replicas[REPLICAS_MAX];
        for (size_t i = pool_replicas_at(after, new_point < new_count ? new_point : 0, replicas);
             i > 0; i--)
            if (!is_replica_at(before, old_point < old_count ? old_point : 0,
                               replicas[i - 1]->ledger_id))
                gains[replicas[i - 1] - after->members] = true;
        uint32_t end =
            MIN(before->ring->points[old_point].position, after->ring->points[new_point].position);
        old_point = point_beyond(before->ring, old_point, end);
        new_point = point_beyond(after->ring, new_point, end);
    }
}

static bool kept_whole_pool(const struct era *era, const struct layout *layout,
                            const struct pool *pool, const struct pool *namesake)
{
    const struct era_pool *history = &era->pools[namesake->index];
    for (size_t i = 0; i < history->previous_count; i++)
        if (pool_placed_alike(pool, layout, history->previous[i]))
            return true;
    return pool_placed_alike(pool, layout, era->layout);
}

void era_find_gains(const struct era *era, const struct layout *layout, const struct pool *pool,
                    bool *gains)
{
    const struct pool *namesake =
        pool->config->port_only || layout->prefix_fingerprint == era->layout->prefix_fingerprint
            ? layout_pool_named(era->layout, pool->config->name)
            : NULL;
    if (namesake && kept_whole_pool(era, layout, pool, namesake))
        return;
    if (namesake && have_arcs_in_common(namesake, pool)) {
        find_gains_on_arcs(namesake, pool, gains);
        return;
    }
    for (size_t i = 0; i < pool->member_count; i++)
        gains[i] = pool->members[i].weight > 0;
}
