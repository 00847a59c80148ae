/*
 * What release 0.2.0 kept in its journal or in etcd, in today's terms. Placements are checked ones,
 * in the form of map/placement.h. Main thread, once the configuration's secrets are known.
 */
#pragma once

#include "config/config.h"
#include "map/map.h"
#include "server/server.h"

/*
 * Before the first maps_want(). Gives maps_remember() a map for each domain of `current`, which has
 * no mirrors. `others` is an array of the placements that it hands over from, newest first.
 * `adjust` may be NULL.
 */
void old_release_remember(json_t *current, const json_t *others, const struct config *config,
                          void (*adjust)(struct map *map, void *context), void *context);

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
uint64_t old_copies_tend(void);

/* What is still to be deleted, as JSON for the caller to free; or NULL. */
char *old_copies_write(void);

/* The same again, for the servers that exist. Takes NULL too. */
void old_copies_read(const json_t *stored);

/* After the janitor has stopped. */
void old_copies_stop(void);
