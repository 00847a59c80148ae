#include "job/failover.h"

#include "job/records.h"

static bool is_up(const struct member *member)
{
    return server_is_up(member->server);
}

static const struct member *choose_for_group(const struct snapshot *snapshot,
                                             const struct pool *pool, uint32_t position,
                                             const struct member *owner)
{
    /* Members that reach the owner, or go by another ring, would not look at this stand-in. */
    if (owner->server->reached_by_others || snapshot->is_switching)
        return NULL;
    const struct member *next = pool_successor(pool, position, owner);
    return next && is_up(next) ? next : NULL;
}

const struct member *failover_stand_in(const struct snapshot *snapshot, const struct pool *pool,
                                       uint32_t position, const struct member *owner,
                                       const struct command *command)
{
    if (!pool->config->failover || is_up(owner))
        return NULL;
    /* A copy that is not on record would still be there for the next outage. */
    if (command->traits & TRAIT_WRITES && !records_have_room(owner->server, command))
        return NULL;
    const struct member *stand_in = snapshot->shared
                                        ? choose_for_group(snapshot, pool, position, owner)
                                        : pool_first_accepted(pool, position, is_up);
    return stand_in && stand_in->server != owner->server ? stand_in : NULL;
}
