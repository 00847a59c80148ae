/* What one member does for all: it counts them, follows `discover`, and overrides absentees. */
#pragma once

#include <jansson.h>

#include "group/host.h"

void leadership_start(const struct group_host *host);

/* Call often. Takes the lead if nobody has it. */
void leadership_tend(void);

/* A new array of {"name", "cause"}: the proxies that the maps wait for. */
json_t *leadership_describe_waits(const struct snapshot *snapshot);
