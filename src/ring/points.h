/* The points that each distribution gives its nodes. A stored format: they never change. */
#pragma once

#include "ring/ring.h"

/*
 * All the nodes' points, unsorted: of two at one position, the earlier wins. The array has room for
 * RING_WINDOW more, and the caller frees it.
 */
struct ring_point *points_generate(const struct placement_rules *rules,
                                   const struct ring_node *nodes, size_t node_count,
                                   size_t *point_count);
