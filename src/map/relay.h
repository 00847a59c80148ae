/*
 * Passes the keys of failed writes to the other proxies, and to this one's successor, through lists
 * on other servers:
 *
 *   writer    names a list in the map, and appends its records
 *   everyone  makes the list's keys its own records, and so stops reading them there
 *   whoever   has deleted them at their server empties the list, and counts its client flags up
 *   writer    sees that, and drops its records
 *
 * A line is the writer's id and the key in base64.
 */
#pragma once

#include "map/follower.h"

/* Call often. Reads, fills and empties the lists that the map names. */
void relay_tend(struct follower *follower);

/* After a clean round. Names the lists that are needed, and drops those that are not. */
void relay_amend(struct follower *follower);

/* Whether it has read each list whose holder answers. */
bool relay_has_read_all(const struct follower *follower);

/*
 * For a proxy that may have missed stages. Adds its failed writes that no list has to
 * job/unplaced.h.
 */
void relay_unplace_unlisted(const struct follower *follower);

void relay_stop(struct follower *follower);

/*
 * Whether the key of a failed write is yet to be deleted. Copies that were moved from its server
 * are deleted with it, so the previous placement has to stay until then.
 */
bool relay_needs_previous_owners(const struct follower *follower);
