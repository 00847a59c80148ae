/*
 * The leader's walk through the previous owners of a pool. The servers take turns: each lists its
 * keys, and those that belong elsewhere are then moved at a measured pace. A server is done when a
 * whole pass over its keys finds none.
 */
#pragma once

/* Call often. Starts and advances the sweeps that the current view asks for. */
void sweeps_tend(void);

/* Call whenever the current view changes. Calls off the sweeps that it no longer asks for. */
void sweeps_review(void);

/* For an upgrade: the keys that are on their way arrive, and no others set out. */
void sweeps_halt(void);
