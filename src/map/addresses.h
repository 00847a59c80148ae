/*
 * Resolvers disagree for a while when a name moves, so the map says which address each name has.
 * A proxy uses a named server only once it has confirmed that it is connected there: see
 * docs/map.md.
 */
#pragma once

#include "map/tracker.h"

/* In each round, before the read of the map's item. Reads the mark of the site's name. */
void addresses_poll(struct site *site);

/* Takes the addresses from the map. Call it before a lease covers the map. */
void addresses_apply(struct tracker *tracker);

/* Follows the changes of endpoints and answers, with a lease or without. */
void addresses_tick(struct tracker *tracker);

/* After a clean round, and after the other edits of outages. Posts moves, and puts marks back. */
void addresses_amend(struct tracker *tracker);

/* Gives a first map, or a step's draft, the addresses of the file's servers that it lacks. */
void addresses_note_new(const struct tracker *tracker, struct map *map);

/* For a server that no map names. It goes where the resolver says. */
void addresses_forget(struct server *server);
