/* From a position to the node that owns it, under any distribution. Immutable once built. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "ring/hash.h"

enum distribution {
    DISTRIBUTION_RING,
    DISTRIBUTION_KETAMA,
    DISTRIBUTION_KETAMA_UNWEIGHTED,
    DISTRIBUTION_MODULA,
};

enum { WEIGHT_UNIT = 1000, RING_POINTS_MAX = 1 << 24 };

struct placement_rules {
    enum distribution distribution;
    uint32_t vnodes;
    struct key_hasher hasher;
};

struct ring_node {
    const char *name;
    uint64_t weight; /* in thousandths */
};

struct ring;

/* How many points `ring` distribution gives a weight. */
uint64_t ring_points_for(uint64_t weight, uint32_t vnodes);

/* NULL when no node gets a point. The ring keeps no pointer to the arguments. */
struct ring *ring_build(const struct placement_rules *rules, const struct ring_node *nodes,
                        size_t count);
void ring_free(struct ring *ring);

/* Points are numbered clockwise from 0; under modula, each slot is a point. */
size_t ring_point_count(const struct ring *ring);

/* The point that takes `position`, in O(1). */
size_t ring_find(const struct ring *ring, uint32_t position);

/* The index, among the nodes given to ring_build(), of a point's owner. */
size_t ring_owner(const struct ring *ring, size_t point);
