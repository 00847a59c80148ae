/*
 * Which TLS and login settings each server is reached with. They belong to the way there, not to
 * the machine: when only they change, the server keeps its ledger, and its connections are renewed.
 */
#pragma once

#include "cluster/handover.h"

/*
 * Main thread. A server gets the settings of its pool in `now`, or else in `peer`, which may be
 * NULL. One that has left keeps what it had, since a hand-over may be from plain servers to TLS
 * ones. If it had none, as after a restart, it gets those of the pool that hands over.
 * The servers of a group's pool that has left this proxy's file keep theirs too.
 */
void accesses_assign(struct routing now, const struct layout *peer);

/* Main thread. For the servers of a layout that are still without. */
void accesses_complete(const struct layout *layout);
