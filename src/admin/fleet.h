/* What the routes and the metrics both say of a snapshot's servers and hand-overs. */
#pragma once

#include "cluster/snapshot.h"

bool fleet_is_serving(const struct server *server);

/* "up", or why it is not read: "unresolved", "down", "owes_flush" or "withheld". */
const char *fleet_health(const struct server *server);

/* How many members of the pool are serving and own keys. */
size_t fleet_live_owners(const struct pool *pool);

/* The first name that a pool gives the server, or gave it before a hand-over; else its address. */
const char *fleet_server_name(const struct snapshot *snapshot, const struct server *server);

/* Whether only a hand-over keeps the server, and it is not about to get keys either. */
bool fleet_is_removed(const struct snapshot *snapshot, const struct server *server);

/* Seconds until the hand-over's phase ends: 0 without one, and infinity if no clock ends it. */
double fleet_handover_seconds_left(const struct handover *handover, const struct pool *pool);
