/*
 * A pool with a port of its own shares no server, since that port could read and flush the other
 * pool's keys. A file that says otherwise is refused. Where DNS brings it about, nobody can tell
 * whose server it is, so it is barred until that ends. Main thread.
 */
#pragma once

#include "placement/snapshot.h"

/* Bars the snapshot's servers that are shared so, and frees the others. Call it before workers see
 * it. */
void tenancy_review(const struct snapshot *snapshot);

/* server_set_endpoint(), without a moment in which the server is shared and in use. */
void tenancy_move(const struct snapshot *snapshot, struct server *server,
                  const struct endpoint *endpoint);
