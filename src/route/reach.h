/* The pools and servers that a command without a key covers, from a port with this space. */
#pragma once

#include "placement/snapshot.h"
#include "server/lease.h"

static inline bool reach_has_pool(uint32_t space, const struct pool *pool)
{
    return !pool->mirror_of && (space ? pool->space == space : !pool->config->port_only);
}

/* Declares `pool`. */
#define FOR_EACH_REACHED_POOL(layout, space)                                                       \
    for (const struct pool *pool = (layout)->pools; pool < (layout)->pools + (layout)->pool_count; \
         pool++)                                                                                   \
        if (reach_has_pool(space, pool))

/* Whether one of those pools has the server, or hands over from it. */
bool reach_has_server(const struct snapshot *snapshot, uint32_t space, const struct server *server);

/* Whether all of those pools can serve now. */
enum reach_state {
    REACH_NONE, /* there is no such pool, or one cannot be served */
    REACH_SOON, /* a pool waits for its lease */
    REACH_READY,
};

enum reach_state reach_state(const struct snapshot *snapshot, uint32_t space);
