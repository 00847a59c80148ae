/*
 * Turns what release 0.2.0 stored into today's terms: its placements become maps, and the items
 * that its watermarks hid are deleted. Placements are in the form of map/placement.h, and checked.
 * Main thread, once the file's hash keys are known.
 */
#pragma once

#include "config/config.h"
#include "map/map.h"
#include "server/server.h"

/*
 * Before the first maps_want(). Gives maps_remember() a map for each domain of `placements`: an
 * array of the current placement, and then those that it hands over from, newest first. None has
 * mirrors. `adjust` may edit each map, or be NULL.
 */
void old_release_remember(const json_t *placements, const struct config *config,
                          void (*adjust)(struct map *map));

/* Lets the placement's servers be used, though they have no map yet to show that they belong. */
void old_release_trust(const json_t *placement);

/*
 * Has the janitor delete the server's items with a token up to this one, but for the keys that it
 * kept. `kept` is NULL for none, or else an array of objects:
 *
 *   "pools"   a placement, whose replicas kept each key
 *   "for"     if given, only the keys that the first placement has in the pool of this name
 *   "share"   if given, "pools" is a mirror with that share
 *
 * Retains `kept`. Pass the same array for each server, so that its rings are built once.
 */
void old_copies_add(struct server *server, uint64_t token, json_t *kept);

/* Frees what is done with. Returns a number that changes whenever old_copies_write() would. */
uint64_t old_copies_review(void);

/* What is still to be deleted, as JSON for the caller to free; or NULL. */
char *old_copies_write(void);

/* Adds what old_copies_write() gave, for the servers that exist. Takes NULL too. */
void old_copies_read(const json_t *stored);

/* After the janitor has stopped. */
void old_copies_stop(void);
