/* The servers that each pool's last hand-over has let go. No snapshot has them any more. */
#pragma once

#include <jansson.h>

#include "placement/snapshot.h"

/* Main thread, for each snapshot and its successor. */
void departures_note(const struct snapshot *before, const struct snapshot *after);

/* A new array of `name`, `address` and `safe_to_switch_off`, without those that are used again. */
json_t *departures_describe(const struct snapshot *snapshot, const struct pool *pool);
