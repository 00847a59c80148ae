/* Remembers the servers that each pool's last hand-over removed, since no snapshot has them. */
#pragma once

#include <jansson.h>

#include "placement/snapshot.h"

/* Main thread, for each snapshot and its successor. */
void departures_note(const struct snapshot *before, const struct snapshot *after);

/* A new array of `name`, `address` and `safe_to_switch_off`, without those that are used again. */
json_t *departures_describe(const struct snapshot *snapshot, const struct pool *pool);

/* For an upgrade. The text is for the caller to free, or NULL. */
char *departures_save(void);
void departures_restore(const char *text);
