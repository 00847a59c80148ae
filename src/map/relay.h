/*
 * Passes the keys of failed writes to the other proxies, and to this one's successor, through lists
 * on other servers:
 *
 *   writer    names a list in its holder's index, and appends its records
 *   everyone  makes the list's keys its own records, and so stops reading them there
 *   whoever   has deleted them at their server empties the list, and counts its client flags up
 *   writer    sees that, and drops its records
 *
 * A list that nobody empties gets a second on another server, and then a third.
 */
#pragma once

#include "map/tracker.h"

/* Call often. Names, reads, fills and empties the lists. */
void relay_tick(struct tracker *tracker);

/* After a clean round. Drops the lists that are idle, and takes out a server whose list is full. */
void relay_amend(struct tracker *tracker);

/* Whether it has read each list whose holder answers. */
bool relay_has_read_all(const struct tracker *tracker);

/*
 * For when keys get other servers, to which the other proxies may copy old values. Adds the failed
 * writes that no list has to job/unplaced.h.
 */
void relay_unplace_unlisted(const struct tracker *tracker);

void relay_stop(struct tracker *tracker);

/*
 * Whether the key of a failed write is yet to be deleted. Copies that were moved from its server
 * are deleted with it, so the previous placement has to stay until then.
 */
bool relay_needs_previous_owners(const struct tracker *tracker);
