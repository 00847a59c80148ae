/*
 * Gives each server the TLS and login settings that it is reached with. When only those change,
 * the server keeps its ledger, and its connections are renewed.
 */
#pragma once

#include "placement/layout.h"

/* Main thread. Each server of the layout gets the settings of its pool, and is trusted. */
void accesses_assign(const struct layout *wanted);

/*
 * Main thread. For servers that only a map names. One that has left the file keeps what it had,
 * since a hand-over may be from plain servers to TLS ones. After a restart its stored settings are
 * loaded again. Without any, it gets those of its pool.
 */
void accesses_complete(const struct layout *layout);

/*
 * Main thread. For an upgrade: whether the TLS and login files of these servers still hold what
 * was loaded from them. It looks at those that have left the file, or at all. Returns why not, for
 * the caller to free; or NULL.
 */
char *accesses_check_files(struct server *const *servers, size_t count, bool any_may_leave);
