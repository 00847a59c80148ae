/* While a key's owner is down, the next live server on the ring stands in for it. */
#pragma once

#include "cluster/layout.h"
#include "protocol/command.h"

/* The member that is to take the command in place of `owner`, or NULL if none is. */
const struct member *failover_stand_in(const struct pool *pool, uint32_t position,
                                       const struct member *owner, const struct command *command);
