/*
 * Which TLS and login settings each server is reached with. They belong to the way there, not to
 * the machine: when only they change, the server keeps its ledger, and its connections are renewed.
 */
#pragma once

#include "cluster/handover.h"

/*
 * Main thread. A server gets the settings of its pool in `now`, or else in `peer`, which may be
 * NULL. One that has left keeps what it had, since a hand-over may be from plain servers to TLS
 * ones. So does a group's server that this proxy's file lacks. After a restart, such a server's
 * stored settings are loaded again. Without any, it gets those of the pool that hands over.
 */
void accesses_assign(struct routing now, const struct layout *peer);

/* Main thread. For the servers of a layout that are still without. */
void accesses_complete(const struct layout *layout);

/*
 * Main thread. Whether a next program could reach these servers as this one does, from their stored
 * settings. It looks at those that have left the file, or at all. Returns why not, for the caller
 * to free; or NULL.
 */
char *accesses_check_files(struct server *const *servers, size_t count, bool any_may_leave);
