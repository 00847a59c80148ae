/* The janitor's checks on a server: whether it answers, and whether it owes a flush. */
#pragma once

#include "cluster/server.h"

/* Call often. Sends whatever is due. */
void probe_tend(struct server *server, uint64_t timeout);
