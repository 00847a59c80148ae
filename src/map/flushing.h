/*
 * Clients' flushes, as the map sees them. A flush removes the map, so its client is answered once
 * that is back. A delayed one is only noted in the map, and sent to the servers when it falls due.
 */
#pragma once

#include "map/tracker.h"

/* Starts zeroed. */
struct flushing {
    uint64_t noted; /* the lease's count of flushes, when this round began */
    struct flush_scope *scopes;
};

/* Call when a round begins. Takes note of the flushes that clients have asked for so far. */
void flushing_note_round(struct flushing *flushing, struct tracker *tracker);

/*
 * When the map's next delayed flush falls due, or UINT64_MAX. The lease must not last beyond that.
 */
uint64_t flushing_due(struct flushing *flushing, struct tracker *tracker);

/* The lifetime for the map's item, which tells other proxies how much of the delay has passed. */
int32_t flushing_lifetime(const struct flushing *flushing, const struct map *map);

/* After a clean round. Posts clients' flushes, and flushes the servers once a delay is over. */
void flushing_advance(struct flushing *flushing, struct tracker *tracker);

void flushing_stop(struct flushing *flushing);
