/* `stats`, which goes to the servers of the client's pool, or on a plain port to all. */
#pragma once

#include "route/fleet_stats.h"
#include "route/request.h"

/* What `stats` needs from the layers above. It is set before the workers start. */
extern struct stats_hooks {
    /* Makes a client's whole reply from the servers' figures. The caller frees it. */
    char *(*report)(const struct fleet_stats *fleet, const struct config *config);

    /* Lets the proxy's own counts in that reply start again, for the ports with that space. */
    void (*reset)(uint32_t space);

    /* Takes over each `stats conns`, which no server is asked about. */
    void (*list_clients)(struct request *request);
} stats_hooks;

/*
 * Sends the request to every server of its view, and finishes it once each has answered or failed.
 * The `number` of a `stats` command is its stats_topic.
 */
void broadcast_start(struct request *request);
