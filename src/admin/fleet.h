/* The state of a snapshot's servers and hand-overs, as both /ring and /metrics show it. */
#pragma once

#include "placement/snapshot.h"

/* Whether it has an address, and is up. */
bool fleet_is_serving(const struct server *server);

/* "up", or why it is not read: "unresolved", "down", "contested" or "withheld". */
const char *fleet_health(const struct server *server);

/* How many servers of the pool are serving and own keys. */
size_t fleet_live_owners(const struct pool *pool);

/* The first name that a pool gives the server, in the map or else in the file; or its address. */
const char *fleet_server_name(const struct snapshot *snapshot, const struct server *server);

/* Whether the pool's map is learning the next placement, and still routes by the old one. */
bool fleet_is_learning(const struct snapshot *snapshot, const struct pool *pool);

/* Whether the server is in a placement that is being learnt. */
bool fleet_is_next(const struct snapshot *snapshot, const struct server *server);

/* Whether only a hand-over keeps the server, and it is not about to get keys either. */
bool fleet_is_removed(const struct snapshot *snapshot, const struct server *server);

/* False while the file, or any placement that a map still has, gives the server keys. */
bool fleet_may_switch_off(const struct snapshot *snapshot, const struct server *server);

/* Whether a clock ends the hand-over's phase. The others end with the map's next step. */
static inline bool fleet_handover_is_timed(const struct handover *handover)
{
    return handover->phase == HANDOVER_MOVING && !handover->is_switching;
}

/* Also for a sweep that another proxy runs, or that is about to go on after an upgrade. */
enum sweep_state fleet_sweep_state(const struct handover_progress *progress, bool is_over);

/* 0 unless it is timed. A sweep that makes progress goes on past that. */
double fleet_handover_seconds_left(const struct handover *handover, const struct pool *pool);

/*
 * Whether a replica may lack keys that the others have. If so, `*share` is how far its refill is.
 */
bool fleet_is_refilling(const struct pool *pool, const struct node *node, double *share);
