/* What the routes and the metrics both say of a snapshot's servers and hand-overs. */
#pragma once

#include "cluster/snapshot.h"

bool fleet_is_serving(const struct server *server);

/* "up", or why not: "unresolved", "down" or "owes_flush". */
const char *fleet_health(const struct server *server);

/* How many members of the pool are serving and own keys. */
size_t fleet_live_owners(const struct pool *pool);

/* The first name that a pool gives the server, or gave it before a hand-over; else its address. */
const char *fleet_server_name(const struct snapshot *snapshot, const struct server *server);

/* Seconds until the hand-over's phase ends: 0 without one, and infinity while it is held open. */
double fleet_handover_seconds_left(const struct handover *handover, uint64_t now);
