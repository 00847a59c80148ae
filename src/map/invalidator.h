/* Works through a server's records of missed writes in the background. */
#pragma once

#include "server/server.h"

/* Call often. Does nothing while it is at that already, or while the server cannot be reached. */
void invalidator_tend(struct server *server);

/* The same for job/unplaced.h. */
void invalidator_tend_unplaced(void);
