/*
 * Refills a replica that has restarted or been out, from the other replicas of its keys.
 *
 * A server's *boot* is a hash of its process id and start time. The map says for which boot each
 * replica has been filled, and an outage replaces that number. So any proxy can tell which replicas
 * lack keys, and the leader walks through the other servers for them.
 */
#pragma once

#include "map/tracker.h"

/* Call often. Copies each replica's boot from its server to its site. */
void refill_note_boots(struct tracker *tracker);

/* Call whenever the tracker has another map or view. Works out which replicas lack keys. */
void refill_review(struct tracker *tracker);

/*
 * Call with a first map, or one that begins a change. It notes the boots of the replicas that the
 * file brings, so that the map knows them before any key is stored there.
 */
void refill_note_new_replicas(const struct tracker *tracker, struct map *map);

/* Whether a replica has a known boot, and the map none for it. */
bool refill_has_unnoted_boot(const struct tracker *tracker);

/* Whether it is up and in, and has all its keys. It may be a replica of a previous placement. */
bool refill_is_whole(const struct site *site);

/* Whether a server that is in lacks keys. */
bool refill_is_needed(const struct tracker *tracker);

/* After a clean round and the leader's edits. Posts boots in the map, and the leader refills. */
void refill_advance(struct tracker *tracker);

void refill_stop(struct tracker *tracker);
