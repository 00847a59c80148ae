/*
 * Answers `stats cachedump` with the keys of one slab class that a read would find.
 *
 * The servers' own cachedump leaves out the items in most use, stops at 2 MB without saying so, and
 * has no tokens to tell old copies by. So the keys come from dumps, which also keeps them off the
 * connections that clients share. A worker makes one list at a time, from one server at a time.
 */
#pragma once

#include "route/request.h"

/*
 * How a listing fails. libmemcached, and so PHP, takes CLIENT_ERROR for the end of a good list, and
 * aborts the program at SERVER_ERROR.
 */
#define LISTING_ERROR "ERROR cannot list keys: "

/* Puts the arguments into a `stats` command. A `limit` of 0 asks for every key. */
void listing_set_arguments(struct command *command, uint32_t slab_class, uint32_t limit);

/* Queues the request for this worker, which finishes it later. */
void listing_start(struct request *request);

/* For an upgrade, which cannot wait for minutes: this worker's listings fail at their next step. */
void listings_halt(void);
