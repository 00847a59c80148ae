/* Stands in for dns/. It knows one name: SERVER_NAME. */
#pragma once

#include "placement/snapshot.h"

/* These two are for a proxy's main thread. */
void names_start(void);
void names_refresh(const struct snapshot *snapshot);
