/* The janitor's rounds, in which it asks all of a domain's servers which map they have. */
#pragma once

#include "placement/snapshot.h"

/* Call whenever the janitor's view has changed. Starts and stops domains' rounds to match. */
void rounds_review(void);

/* Call often. Does the work between rounds, and schedules a round that is overdue. */
void rounds_tick(void);

/* False only if each domain that knows the server goes by a map without it. */
bool rounds_have(const struct server *server);

/* For leases_wake(): begins a round in each domain now. */
void rounds_hurry(void);
