/* When a write goes into a server's missed records, and what happens when they are full. */
#pragma once

#include "backend/view.h"
#include "protocol/command.h"

/* A failed `add` is exempt: deleting its key could release somebody's lock. */
static inline bool records_wanted(const struct command *command)
{
    return (command->traits & (TRAIT_WRITES | TRAIT_ONLY_CREATES)) == TRAIT_WRITES;
}

/*
 * Whether a write of the key could be recorded. The last of the room is kept for the copies on
 * stand-ins, which would otherwise go unrecorded or cost a healthy server its contents.
 */
bool records_have_room(struct server *server, const struct command *command);

/*
 * Notes that `server` may be out of date on the command's key. Call it before the client is
 * answered. `sent` says whether the write may still run there; `stand_in` took it instead, or is
 * NULL.
 */
void records_add(const struct view *view, const struct pool *pool, struct server *server,
                 const struct command *command, bool sent, const struct server *stand_in);

/* Condemns the copy that the stand-in with this id, if any, took during an outage. */
void records_recall(const struct view *view, const struct pool *pool, uint32_t stand_in,
                    const struct command *command);
