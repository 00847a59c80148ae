/* Rebuilds from a journal what the process that wrote it had in memory. Main thread. */
#pragma once

#include "config/config.h"
#include "state/format.h"

struct ledger;
struct replay;

/* Reads as far as it can, and sets `*is_intact` to whether that was to the end. */
struct replay *replay_read(FILE *file, const struct seal *seal, bool *is_intact);

/* The writer's id, or 0. */
uint32_t replay_proxy_id(const struct replay *replay);

/*
 * Makes the servers, and gives the maps to maps_remember(). Returns false if the file is of version
 * 1 and its placement makes no sense. `boot` is this machine's.
 */
bool replay_apply(struct replay *replay, const struct config *config, uint64_t boot);

/* Lets go of its servers. Takes NULL too. */
void replay_free(struct replay *replay);
