#include "job/failover.h"

#include "job/records.h"

static bool is_up(const struct member *member)
{
    return server_is_up(member->server);
}

const struct member *failover_stand_in(const struct pool *pool, uint32_t position,
                                       const struct member *owner, const struct command *command)
{
    /* Other members of a group that reach the owner would never see the stand-in's copy. */
    if (!pool->config->failover || is_up(owner) || owner->server->reached_by_others)
        return NULL;
    /* A copy that is not on record would still be there for the next outage. */
    if (command->traits & TRAIT_WRITES && !records_have_room(owner->server, command))
        return NULL;
    const struct member *stand_in = pool_first_accepted(pool, position, is_up);
    return stand_in && stand_in->server != owner->server ? stand_in : NULL;
}
