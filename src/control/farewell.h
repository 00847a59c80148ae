/* What a proxy without state_dir forgets when it stops. */
#pragma once

#include "cluster/snapshot.h"

/* After workers_stop(). Logs each thing that may now cause stale values, with its remedy. */
void farewell_warn(const struct snapshot *snapshot);
