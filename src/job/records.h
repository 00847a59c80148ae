/* Adds a write to a server's records of missed writes, or counts a loss if those are full. */
#pragma once

#include "backend/view.h"
#include "protocol/command.h"

/* Whether a failure of the command needs a record. Deleting an `add`'s key could release a lock. */
static inline bool records_wanted(const struct command *command)
{
    return (command->traits & (TRAIT_WRITES | TRAIT_ONLY_CREATES)) == TRAIT_WRITES;
}

/* Whether all that the command changes is an item's lifetime, which it sets to `*exptime`. */
bool records_is_touch(const struct command *command, int32_t *exptime);

#define RECORDS_NEVER UINT32_MAX /* for `expires_by`: any item may stay, so nothing is recorded */

/*
 * The `expires_by` for a write that has failed. `sent` says whether it may still run. A touch that
 * was not sent costs the item only if it would have shortened its life.
 */
uint32_t records_expiry(const struct command *command, bool sent);

/* Notes that `server` may be out of date on the command's key. Call it before the client's reply.
 */
void records_add(const struct view *view, struct server *server, const struct command *command,
                 uint32_t expires_by, enum missed_origin origin);
