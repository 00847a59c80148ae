/* The janitor's checks on a server: whether it answers, and can copy items. */
#pragma once

#include "server/server.h"

/* Call often. Sends whatever is due. */
void probe_tend(struct server *server, uint64_t timeout);

/* Call often for a server that items are copied to or from. Warns once if it is too old for that.
 */
void probe_check_release(struct server *server);
