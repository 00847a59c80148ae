/* `stats`, which goes to the servers of the client's pool, or on a plain port to all. */
#pragma once

#include "route/fleet_stats.h"
#include "route/request.h"

/* Makes a client's whole reply from the servers' figures. The caller frees it. */
typedef char *stats_reporter(const struct fleet_stats *fleet, const struct config *config);

/* Main thread, before the first `stats` request. */
void broadcast_set_reporter(stats_reporter *reporter);

/* Likewise. `lister` takes over each `stats conns`, which no server is asked about. */
void broadcast_set_lister(void (*lister)(struct request *request));

/*
 * Sends the request to every server of its view, and finishes it once each has answered or failed.
 * The `number` of a `stats` command is its stats_topic.
 */
void broadcast_start(struct request *request);
