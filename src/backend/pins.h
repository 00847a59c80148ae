/*
 * A pin is a key's lock, held for a write that was under way when a new snapshot came. Later work
 * on that key waits for the write, and work on other keys does not.
 */
#pragma once

#include "backend/call.h"
#include "placement/keylock.h"
#include "server/server.h"

/* Start it with STAILQ_INIT(). */
STAILQ_HEAD(pins, pin);

/* Sets the lock that a write is to hold, or returns false if it needs none. */
typedef bool lock_finder(const struct server *server, const struct command *command,
                         struct lock_key *key);

/* Pins the writes among `calls`. */
void pins_add(struct pins *pins, const struct server *server, struct call *calls,
              lock_finder *find_lock);

/* Runs a pinned call's done(), and releases its lock. */
void pins_finish(struct pins *pins, struct call *call);
