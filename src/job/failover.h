/*
 * While a key's owner is down, the next live server on the ring stands in for it.
 *
 * Members of a group can differ on which servers are live, and do not see each other's records. So
 * there only the very next server stands in, and nobody writes the key without reaching it.
 */
#pragma once

#include "cluster/snapshot.h"
#include "protocol/command.h"

/* The member that is to take the command in place of `owner`, or NULL if none is. */
const struct member *failover_stand_in(const struct snapshot *snapshot, const struct pool *pool,
                                       uint32_t position, const struct member *owner,
                                       const struct command *command);

/* Whether the command has to clear the stand-in, which another member of a group may be using. */
static inline bool failover_must_clear(const struct snapshot *snapshot, const struct pool *pool,
                                       const struct member *owner, const struct command *command)
{
    return pool->config->failover && snapshot->shared && command->traits & TRAIT_WRITES &&
           (owner->server->watched || !server_is_up(owner->server));
}
