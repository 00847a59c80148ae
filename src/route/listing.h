/*
 * Answers `stats cachedump`, and `lru_crawler metadump` and `mgdump`, with the keys of some slab
 * classes that a read would find.
 *
 * The servers' own cachedump leaves out the items in most use, stops at 2 MB without saying so, and
 * has no tokens to tell old copies by. So the keys come from dumps, which also keeps them off the
 * connections that clients share. A worker makes one list at a time, from one server at a time.
 *
 * The lists of `lru_crawler` are streamed. No server waits for the client: keys that find no room
 * are left for another dump, once the client has caught up.
 */
#pragma once

#include "route/fleet_stats.h"
#include "route/request.h"

/*
 * How a listing fails. libmemcached, and so PHP, takes CLIENT_ERROR for the end of a good list, and
 * aborts the program at SERVER_ERROR.
 */
#define LISTING_ERROR "ERROR cannot list keys: "

/* These put the arguments into a `stats` command. A `limit` of 0 asks for every key. */
void listing_set_arguments(struct command *command, uint32_t slab_class, uint32_t limit);
void listing_set_classes(struct command *command, uint64_t classes); /* a bit for each */

/* Such a request must be the first of its sequence. */
static inline bool listing_is_streamed(const struct command *command)
{
    return command->verb == VERB_STATS &&
           (command->number == TOPIC_METADUMP || command->number == TOPIC_MGDUMP);
}

/* For a finished request. Tools skip an error among the lines, and would wait for ever for more. */
static inline bool listing_needs_hangup(const struct request *request)
{
    return listing_is_streamed(&request->command) && request->call.kind != REPLY_END;
}

/* Queues the request for this worker, which finishes it later. */
void listing_start(struct request *request);

/* For an upgrade, which cannot wait for minutes: this worker's listings fail at their next step. */
void listings_halt(void);
