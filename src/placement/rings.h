/*
 * Shares rings among layouts. A change passes through several snapshots with the same few
 * placements, and a large ring takes half a second to build. Main thread only.
 */
#pragma once

#include "ring/ring.h"

/* As ring_build(). */
struct ring *rings_acquire(const struct placement_rules *rules, const struct ring_node *nodes,
                           size_t count);

/* Takes NULL too. */
void rings_release(struct ring *ring);
