/* The keys that a server would get with another layout, and of which it may have old copies. */
#pragma once

#include "placement/handover.h"

/* Whether every write of the key reaches the server with this ledger, or goes on its record. */
bool routing_keeps(struct routing routing, uint32_t ledger_id, uint32_t space, const char *key,
                   size_t length);

/*
 * Sets `gains[i]` if node i of `pool`, which belongs to `layout`, may have a key there that it
 * does not keep under `routing`. It errs only towards true.
 */
void routing_find_gains(struct routing routing, const struct layout *layout,
                        const struct pool *pool, bool *gains);
