/* The janitor's `version` commands, which mark a server up or down. */
#pragma once

#include "server/server.h"

/* Call often. Sends a probe if one is due. */
void probe_tick(struct server *server, uint64_t timeout);

/* Call often for a server that items are copied to or from. Warns once if it is too old. */
void probe_check_release(struct server *server);
