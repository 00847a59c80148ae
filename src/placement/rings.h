/*
 * Shares rings among layouts, and between the two programs of an upgrade. A change passes through
 * several snapshots with the same few placements, and a large ring takes half a second to build.
 * Main thread only.
 */
#pragma once

#include "ring/ring.h"

/* As ring_build(), but returns an existing ring if one has the same rules and nodes. */
struct ring *rings_acquire(const struct placement_rules *rules, const struct ring_node *nodes,
                           size_t count);

/* Takes NULL too. */
void rings_release(struct ring *ring);

/* Each node's share of the ring, as ring_shares() gives it. */
const double *rings_shares(const struct ring *ring);

/* A hash of each point's position and owner. `owners` has a number for each node. */
uint64_t rings_fingerprint(struct ring *ring, const uint64_t *owners, uint64_t seed);

/* The bytes that all rings take. */
size_t rings_size(void);

/*
 * Appends the rings to a memfd, but for those that it has, and from then on reads them there. It
 * stops at an error.
 */
void rings_save(int file);

/* Maps the rings of such a file, where rings_acquire() finds them. It skips what it cannot use. */
void rings_load(int file);

/* From now on, freeing a ring also frees its part of the file. Until then the file stays whole. */
void rings_let_go(void);
