/* Servers that are out: what the map means for this proxy's use of them, and its own part in that.
 */
#pragma once

#include "map/follower.h"

/* Gives each site's ledger its presence. Call it before a lease covers the map. */
void outages_apply(struct follower *follower);

/* After a clean round, before any other edit of the outages. */
void outages_take_steps(struct follower *follower);

/* After a clean round: tells of losses and debts, and lets servers join that answer again. */
void outages_amend(struct follower *follower);

/* Whether this proxy's writes wait until the server is out. */
bool outages_need(const struct follower *follower, const struct site *site);

/* Whether the map has this proxy's name for any server. */
bool outages_name_us(const struct follower *follower);
