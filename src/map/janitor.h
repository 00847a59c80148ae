/* The work of the thread that has no clients: probes, maps, missed writes and sweeps. */
#pragma once

#include "base/clock.h"
#include "placement/snapshot.h"

#define JANITOR_TICK (25 * MILLISECOND)

/* Call every JANITOR_TICK. Gives each of those its turn. */
void janitor_tick(void);

/* view_adopt() for the janitor. It also logs and stops the hand-overs that `snapshot` ends. */
void janitor_adopt(const struct snapshot *snapshot);
