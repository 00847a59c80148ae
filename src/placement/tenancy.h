/*
 * What follows when two addresses lead to one memcached. They share a ledger, and so count as one
 * server, unless they belong to two tenants. A pool with a port is a tenant, and so are all other
 * pools together. One could read and flush the other's keys, so the later address is barred. An
 * address that is down while its alias answers counts as a server of its own until it is back. Main
 * thread.
 */
#pragma once

#include "config/report.h"
#include "placement/snapshot.h"

/* Whether the file has more than one tenant. */
bool tenancy_applies(const struct config *config);

/*
 * Bars, unbars and joins the snapshot's servers. False if ledgers have changed, so it needs a
 * rebuild.
 */
bool tenancy_review(const struct snapshot *snapshot);

/* Reports the `server` lines of two tenants that are known to lead to one memcached. */
void tenancy_refuse(const struct config *config, struct source *source);
