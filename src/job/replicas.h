/* Which of a key's replicas a read goes to. */
#pragma once

#include <string.h>

#include "placement/layout.h"
#include "protocol/command.h"
#include "server/server.h"

/* Whether it has lately taken much longer to answer than `other`. */
static inline bool replica_is_slow(const struct pool *pool, const struct server *server,
                                   const struct server *other)
{
    enum { SHARE_OF_TIMEOUT = 50 };
    return server->map.round_trip >
           2 * other->map.round_trip + pool->config->timeout / SHARE_OF_TIMEOUT;
}

static inline bool replica_is_in_zone(const struct node *node, const char *zone)
{
    return zone && node->zone && strcmp(zone, node->zone) == 0;
}

/*
 * Whether the command should go to `later` rather than to a replica of a higher rank. A CAS token
 * must come from the replica that will judge it, which is the first that is up.
 */
static inline bool replica_is_better(const struct layout *layout, const struct pool *pool,
                                     const struct command *command, const struct node *later,
                                     const struct node *earlier)
{
    const char *zone = layout->config->zone;
    if (command->traits & TRAIT_VERSIONED || replica_is_slow(pool, later->server, earlier->server))
        return false;
    if (replica_is_slow(pool, earlier->server, later->server))
        return true;
    /* A miss there would cost the client a repair. */
    if (earlier->server->map.is_refilling != later->server->map.is_refilling)
        return earlier->server->map.is_refilling;
    return replica_is_in_zone(later, zone) && !replica_is_in_zone(earlier, zone);
}
