/*
 * The keys' locks that one connection holds for writes that were under way at a reload. Later work
 * on such a key waits for its write, and work on other keys does not.
 */
#pragma once

#include "backend/call.h"
#include "placement/keylock.h"
#include "server/server.h"

/* Start it with STAILQ_INIT(). */
STAILQ_HEAD(pins, pin);

/* False for a write that needs no lock. */
typedef bool lock_finder(const struct server *server, const struct command *command,
                         struct lock_key *key);

/* Pins the writes among `calls`. */
void pins_add(struct pins *pins, const struct server *server, struct call *calls,
              lock_finder *find_lock);

/* Runs a pinned call's done(), and releases its lock. */
void pins_finish(struct pins *pins, struct call *call);
