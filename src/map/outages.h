/* Applies the map's outages to this proxy's servers, and posts this proxy's edits of them. */
#pragma once

#include "map/tracker.h"

/* The map's outage for any server with that ledger, or NULL. */
const struct outage *outages_find(const struct tracker *tracker, const struct ledger *ledger);

/* Sets the `presence` in each site's ledger from the map. Call it before a lease covers the map. */
void outages_apply(struct tracker *tracker);

/* After a clean round, before other edits of the outages. Moves each on to out, repaying or in. */
void outages_take_steps(struct tracker *tracker);

/* Whether the server has had a loss that the map has yet to be amended for. */
bool outages_lack_loss(const struct site *site);

/* After a clean round. Posts losses and this proxy's debts, and lets answering servers join. */
void outages_amend(struct tracker *tracker);

/* Whether this proxy needs the server taken out, because its writes wait until then. */
bool outages_need(const struct tracker *tracker, const struct site *site);

/* Whether this proxy is a debtor of any outage. */
bool outages_name_us(const struct tracker *tracker);
