/* The work of the thread that has no clients: probes, cleaning, sweeps and hand-over news. */
#pragma once

#include "base/clock.h"

#define JANITOR_TICK (25 * MILLISECOND)

void janitor_tick(void);
