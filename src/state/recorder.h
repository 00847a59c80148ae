/* Turns the proxy's state, and each change to it, into entries of the journal. */
#pragma once

#include "cluster/observer.h"
#include "cluster/snapshot.h"

extern const struct observer recorder;

/* The rest is the main thread's, and needs `recorder` to be the observer. */

void recorder_add_snapshot(const struct snapshot *snapshot);

/* States each thing once, in the draft that has been begun. */
void recorder_fill_draft(const struct snapshot *snapshot);

/* Replaces the journal by such a draft. False if that fails. */
bool recorder_compact(const struct snapshot *snapshot);

/* Whether most of the journal is out of date. */
bool recorder_should_compact(void);
