/* Turns the proxy's state, and each change to it, into entries of the journal. */
#pragma once

#include "placement/snapshot.h"
#include "server/observer.h"
#include "state/format.h"

extern const struct observer recorder;

/* The rest is the main thread's. */

/* Gives `add` an entry for each thing that there is. */
void recorder_state_all(const struct snapshot *snapshot, void (*add)(const struct entry *entry));

/* These add to the journal, the second only if a map has changed. */
void recorder_add_servers(const struct snapshot *snapshot);
void recorder_add_maps(const struct snapshot *snapshot);

/* Whether the journal has things that are over, and that no entry takes back. */
bool recorder_is_misleading(void);

/* Whether most of it is out of date. */
bool recorder_is_bloated(void);
