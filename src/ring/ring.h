/* From a position to the node that owns it, under any distribution. Immutable once built. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "ring/points.h"

/* How many points a lookup compares at once. */
enum { RING_WINDOW = 12 };

/* Its fields are public only so that lookups can be inlined. */
struct ring {
    struct ring_point *points; /* by position, then RING_WINDOW more that no position passes */
    uint32_t *buckets;         /* the first point in or after each equal slice of the positions */
    uint32_t point_count;
    uint32_t bucket_count; /* 0 for a row of slots */
    uint32_t *node_points; /* the point numbers, grouped by owner and ascending */
    uint32_t *node_starts; /* where each node's group begins, and the last one ends */
    size_t node_count;
    uint64_t range; /* of the key hash */
};

/* NULL when no node gets a point. The ring keeps no pointer to the arguments. */
struct ring *ring_build(const struct placement_rules *rules, const struct ring_node *nodes,
                        size_t count);
void ring_free(struct ring *ring);

/* Points are numbered clockwise from 0; in a row of slots, each is a point. */
static inline size_t ring_point_count(const struct ring *ring)
{
    return ring->point_count;
}

static inline bool ring_is_modular(const struct ring *ring)
{
    return ring->bucket_count == 0;
}

/* The position's bucket in the high half, and how far into the bucket it lies in the low half. */
static inline uint64_t ring_scale(const struct ring *ring, uint32_t position)
{
    return (uint64_t)position * ring->bucket_count;
}

/* A binary search, for when ring_guess() is off. The point count stands for point 0. */
size_t ring_search_bucket(const struct ring *ring, uint32_t position);

/* Where a lookup starts. Buckets are few enough to stay cached, and points spread evenly. */
static inline size_t ring_guess(const struct ring *ring, uint32_t position)
{
    uint64_t scaled = ring_scale(ring, position);
    const uint32_t *bucket = &ring->buckets[scaled >> 32];
    size_t guess = bucket[0] + ((bucket[1] - bucket[0]) * (scaled & UINT32_MAX) >> 32);
    return guess > RING_WINDOW / 2 ? guess - RING_WINDOW / 2 : 0;
}

/* Starts loading what ring_find() will read; not for slots. */
__attribute__((always_inline)) static inline void ring_prefetch(const struct ring *ring,
                                                                uint32_t position)
{
    const struct ring_point *window = &ring->points[ring_guess(ring, position)];
    __builtin_prefetch(window);
    __builtin_prefetch(window + RING_WINDOW / 2);
    __builtin_prefetch(window + RING_WINDOW - 1);
}

/* The point that takes `position`, in O(1). */
static inline size_t ring_find(const struct ring *ring, uint32_t position)
{
    if (ring_is_modular(ring))
        return position % ring->point_count;

    /* Counting, unlike scanning, has no branch that depends on the key. */
    size_t first = ring_guess(ring, position);
    size_t passed = 0;
#pragma GCC unroll 12
    for (size_t i = 0; i < RING_WINDOW; i++)
        passed += ring->points[first + i].position < position;
    size_t point =
        passed > 0 && passed < RING_WINDOW ? first + passed : ring_search_bucket(ring, position);
    return point < ring->point_count ? point : 0;
}

/* The index, among the nodes given to ring_build(), of a point's owner. */
static inline size_t ring_owner(const struct ring *ring, size_t point)
{
    return ring->points[point].owner;
}

/*
 * One past the last position that keys can have on the arc up to a point; not for slots. The point
 * count stands for the arc that wraps round to point 0.
 */
uint64_t ring_arc_end(const struct ring *ring, size_t point);

size_t ring_node_point_count(const struct ring *ring, size_t node);

/* How many points clockwise from `point` the node's next one lies. The node must have one. */
size_t ring_steps_to_node(const struct ring *ring, size_t point, size_t node);

/* Fills in each node's share of the positions that keys can have. */
void ring_shares(const struct ring *ring, double *shares);
