/* Turns the proxy's state, and each change to it, into entries of the journal. */
#pragma once

#include "placement/snapshot.h"
#include "server/observer.h"
#include "state/format.h"

/* Adds an entry to the journal for each change. */
extern const struct observer recorder;

/* The rest is the main thread's. */

/* Gives `add` an entry for each map, server and record. */
void recorder_state_all(const struct snapshot *snapshot, void (*add)(const struct entry *entry));

/* These add to the journal, the second only if a map has changed. */
void recorder_add_servers(const struct snapshot *snapshot);
void recorder_add_maps(const struct snapshot *snapshot);

/* Whether it needs a draft, since it has records or watermarks that no entry can take back. */
bool recorder_is_misleading(void);

/* Whether a draft would be much smaller. */
bool recorder_is_bloated(void);
