/* The work of the thread that has no clients: probes, maps, missed writes and sweeps. */
#pragma once

#include "base/clock.h"
#include "placement/snapshot.h"

#define JANITOR_TICK (25 * MILLISECOND)

void janitor_tick(void);

/* The janitor's view_adopt(). It also winds up the hand-overs and sweeps that `snapshot` ends. */
void janitor_adopt(const struct snapshot *snapshot);
