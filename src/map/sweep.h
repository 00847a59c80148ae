/*
 * The leader's walks through the previous owners of a pool, which move the keys that belong
 * elsewhere. A server is done when a whole pass over its keys finds none. One that is dead is left
 * out while other replicas have all its keys.
 */
#pragma once

#include "map/tracker.h"

/* Call often. Starts the sweeps that the current view asks for, and notes their progress. */
void sweeps_tick(void);

/* Call whenever the current view changes. Calls off the sweeps that it no longer asks for. */
void sweeps_review(void);

/* Adds the servers that hold up the domain's sweeps to its status. */
void sweeps_note_waits(struct tracker *tracker);
