/* Rebuilds from a journal what the process that wrote it had in memory. Main thread. */
#pragma once

#include "state/stored_snapshot.h"

/*
 * Restores the known endpoints, the delayed flush and the ledgers, and returns the last snapshot.
 * NULL if the file is damaged. `boot` is this machine's.
 */
struct snapshot *replay_all(FILE *file, const struct seal *seal, uint64_t boot,
                            struct keyring *keyring);

/* Restores only the first two. False if the file is damaged. */
bool replay_endpoints(FILE *file, const struct seal *seal, uint64_t boot);

static inline bool seal_is_of_boot(const struct seal *seal, uint64_t boot)
{
    return boot != 0 && seal->boot == boot;
}
