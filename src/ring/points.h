/* The points that each distribution gives its nodes. A stored format: they never change. */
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

struct ring_point {
    uint32_t position; /* unused under modula */
    uint32_t owner;
};

/* How many points `ring` distribution gives a weight. */
uint64_t ring_points_for(uint64_t weight, uint32_t vnodes);

/* A node's points, whatever the other nodes. Exact, but under `ketama` it bounds their mean. */
uint64_t ring_estimate_points(const struct placement_rules *rules, uint64_t weight);

/*
 * All the nodes' points, unsorted: of two at one position, the earlier wins. The array has room for
 * `spare` more, and the caller frees it.
 */
struct ring_point *points_generate(const struct placement_rules *rules,
                                   const struct ring_node *nodes, size_t node_count, size_t spare,
                                   size_t *point_count);
