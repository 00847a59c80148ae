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
    DISTRIBUTION_CH3,
    DISTRIBUTION_CH3_REPLICATED,
    DISTRIBUTION_MCROUTER_CRC32,
    DISTRIBUTION_PHP_CONSISTENT,
    DISTRIBUTION_DALLI,
    DISTRIBUTION_PYMEMCACHE,
    DISTRIBUTION_COUNT,
};

/* Ends with NULL. */
extern const char *const distribution_names[DISTRIBUTION_COUNT + 1];

enum { RING_POINTS_MAX = 1 << 24 };

struct placement_rules {
    enum distribution distribution;
    uint32_t vnodes;
    struct key_hasher hasher;
};

struct ring_point {
    uint32_t position; /* unused in a slot */
    uint32_t owner;
};

/* The hash that comes with a distribution, or NULL if the `hash` setting chooses it. */
const struct hash_function *distribution_hash(enum distribution distribution);

/* Whether its points are a row of slots, and not places on a circle. */
bool distribution_has_slots(enum distribution distribution);

/* How many points `ring` distribution gives a weight. */
uint64_t ring_points_for(uint64_t weight, uint32_t vnodes);

/* A node's points, whatever the other nodes. Exact, or where they count, a bound on the mean. */
uint64_t ring_estimate_points(const struct placement_rules *rules, uint64_t weight);

/*
 * All the nodes' points, unsorted: of two at one position, the earlier wins. The array has room for
 * `spare` more, and the caller frees it.
 */
struct ring_point *points_generate(const struct placement_rules *rules,
                                   const struct ring_node *nodes, size_t node_count, size_t spare,
                                   size_t *point_count);
