/* Deletes the keys of a server's missed writes there, in the background. */
#pragma once

#include "server/server.h"

/* Call often. Starts a batch of deletions, unless one is running or the server cannot take them. */
void invalidator_tick(struct server *server);

/* The same for `unplaced_keys`: see job/unplaced.h. */
void invalidator_tick_unplaced(void);
