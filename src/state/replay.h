/* Rebuilds from a journal what the process that wrote it had in memory. Main thread. */
#pragma once

#include "config/config.h"
#include "state/format.h"

/* Reads the entries as far as it can. Returns whether that was to the end. */
bool replay_read(FILE *file, const struct seal *seal);

/* The id of the proxy that wrote them, or 0. */
uint32_t replay_proxy_id(void);

/*
 * Makes the servers, and gives the maps to maps_remember(). Returns false if the file is of version
 * 1 and its placement makes no sense. `boot` is this machine's. Only an upgrade `keeps_leases`.
 */
bool replay_apply(const struct config *config, uint64_t boot, bool keeps_leases);

/* Lets go of all that was read, the servers too. */
void replay_end(void);
