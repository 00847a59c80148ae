#include "ring/ring.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

enum { POINTS_PER_BUCKET = 32, RADIX_BITS = 11, RADIX = 1 << RADIX_BITS, PHP_SLOTS = 1024 };

/* Turns the size of each group into the index at which it begins. */
static void sizes_to_starts(uint32_t *groups, size_t count)
{
    uint32_t start = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t size = groups[i];
        groups[i] = start;
        start += size;
    }
}

/* A radix sort: linear, and stable, which is what settles ties. */
static void ring_sort(struct ring *ring)
{
    struct ring_point *spare = xcalloc(ring->point_count + RING_WINDOW, sizeof *spare);
    for (unsigned shift = 0; shift < 32; shift += RADIX_BITS) {
        struct ring_point *points = ring->points;
        uint32_t next[RADIX] = {0};
        for (size_t i = 0; i < ring->point_count; i++)
            next[(points[i].position >> shift) % RADIX]++;
        sizes_to_starts(next, RADIX);
        for (size_t i = 0; i < ring->point_count; i++)
            spare[next[(points[i].position >> shift) % RADIX]++] = points[i];
        ring->points = spare;
        spare = points;
    }
    free(spare);
    for (size_t i = 0; i < RING_WINDOW; i++)
        ring->points[ring->point_count + i].position = UINT32_MAX;
}

static void ring_index_buckets(struct ring *ring)
{
    ring->bucket_count = ring->point_count / POINTS_PER_BUCKET + 1;
    ring->buckets = xcalloc(ring->bucket_count + 1, sizeof *ring->buckets);
    for (size_t i = 0; i < ring->point_count; i++)
        ring->buckets[ring_scale(ring, ring->points[i].position) >> 32]++;
    sizes_to_starts(ring->buckets, ring->bucket_count + 1);
}

/* PHP looks the circle up only at even steps, and makes a slot of each. */
static void ring_reduce_to_slots(struct ring *ring)
{
    struct ring_point *slots = xcalloc(PHP_SLOTS + RING_WINDOW, sizeof *slots);
    for (uint32_t i = 0; i < PHP_SLOTS; i++)
        slots[i].owner = (uint32_t)ring_owner(ring, ring_find(ring, UINT32_MAX / PHP_SLOTS * i));
    free(ring->points);
    free(ring->buckets);
    ring->points = slots;
    ring->point_count = PHP_SLOTS;
    ring->buckets = NULL;
    ring->bucket_count = 0;
}

static void ring_index_nodes(struct ring *ring)
{
    /* Filling a group moves its entry from the group's start to the next group's. */
    ring->node_starts = xcalloc(ring->node_count + 1, sizeof *ring->node_starts);
    uint32_t *next = ring->node_starts + 1;
    for (size_t i = 0; i < ring->point_count; i++)
        next[ring_owner(ring, i)]++;
    sizes_to_starts(next, ring->node_count);

    ring->node_points = xcalloc(ring->point_count, sizeof *ring->node_points);
    for (uint32_t i = 0; i < ring->point_count; i++)
        ring->node_points[next[ring_owner(ring, i)]++] = i;
}

struct ring *ring_build(const struct placement_rules *rules, const struct ring_node *nodes,
                        size_t count)
{
    size_t point_count;
    struct ring_point *points = points_generate(rules, nodes, count, RING_WINDOW, &point_count);
    if (point_count == 0) {
        free(points);
        return NULL;
    }

    struct ring *ring = xmalloc(sizeof *ring);
    *ring = (struct ring){
        .points = points,
        .point_count = (uint32_t)point_count,
        .node_count = count,
        .range = hash_function_range(rules->hasher.function),
    };
    if (!distribution_has_slots(rules->distribution)) {
        ring_sort(ring);
        ring_index_buckets(ring);
    }
    if (rules->distribution == DISTRIBUTION_PHP_CONSISTENT)
        ring_reduce_to_slots(ring);
    ring_index_nodes(ring);
    return ring;
}

void ring_free(struct ring *ring)
{
    if (!ring)
        return;
    free(ring->points);
    free(ring->buckets);
    free(ring->node_points);
    free(ring->node_starts);
    free(ring);
}

size_t ring_search_bucket(const struct ring *ring, uint32_t position)
{
    size_t bucket = ring_scale(ring, position) >> 32;
    size_t low = ring->buckets[bucket];
    size_t high = ring->buckets[bucket + 1];
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (ring->points[middle].position < position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t ring_node_point_count(const struct ring *ring, size_t node)
{
    return ring->node_starts[node + 1] - ring->node_starts[node];
}

size_t ring_steps_to_node(const struct ring *ring, size_t point, size_t node)
{
    const uint32_t *own = ring->node_points + ring->node_starts[node];
    size_t count = ring_node_point_count(ring, node);
    if (own[count - 1] < point)
        return ring->point_count - point + own[0];
    while (count > 1) {
        size_t half = count / 2;
        own += own[half - 1] < point ? half : 0;
        count -= half;
    }
    return *own - point;
}

uint64_t ring_arc_end(const struct ring *ring, size_t point)
{
    uint64_t end = (uint64_t)ring->points[point].position + 1;
    return end < ring->range ? end : ring->range;
}

/* How many of the positions that keys can have go to a point. */
static uint64_t ring_point_width(const struct ring *ring, size_t point)
{
    size_t count = ring->point_count;
    if (ring_is_modular(ring))
        return ring->range / count + (point < ring->range % count);
    if (point == 0)
        return ring_arc_end(ring, 0) + ring->range - ring_arc_end(ring, count - 1);
    return ring_arc_end(ring, point) - ring_arc_end(ring, point - 1);
}

void ring_shares(const struct ring *ring, double *shares)
{
    double position_share = 1 / (double)ring->range;
    memset(shares, 0, ring->node_count * sizeof *shares);
    for (size_t i = 0; i < ring->point_count; i++)
        shares[ring_owner(ring, i)] += (double)ring_point_width(ring, i) * position_share;
}
