/*
 * Chooses the servers that hold the lists of relay.h, so that every proxy can read one.
 *
 * A list that nobody empties gets a second holder, and then a third. A proxy that is cut off from
 * three servers or more might read none of those. So it leaves a *mark* in the index of each server
 * that it reaches, and one of those gets a list too. Proxies that are cut off from the same servers
 * share their mark.
 */
#pragma once

#include "map/tracker.h"

/* How many of the server's lists this proxy can append to. */
size_t list_holders_count(const struct site *needy);

/* Where the server's records need another list, or NULL. */
struct site *list_holders_next(const struct site *needy);

/* After a clean round. Adds this proxy's mark to the drafts of the indexes, and drops old marks. */
void list_holders_mark(struct tracker *tracker);

/* Whether this name in an index is a mark's. */
static inline bool list_holders_is_mark(const char *name)
{
    return name[0] == '*';
}
