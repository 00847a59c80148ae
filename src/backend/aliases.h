/*
 * Finds out which addresses lead to one memcached, by asking the servers. Such addresses are
 * aliases. A new server is admitted, and so used, only after that check: see placement/tenancy.h
 * for what follows from it. One pool without replicas needs no check until its placement changes.
 * Main thread.
 */
#pragma once

#include <event2/event.h>

#include "placement/snapshot.h"

/* `rebuild` runs from the loop when ledgers have changed, and has to make a new snapshot. */
void aliases_start(struct event_base *base, void (*rebuild)(void));
void aliases_stop(void);

/* Checks the `server` lines of a file that is yet to be applied. Calls `done` within seconds. */
void aliases_prepare(const struct config *config, void (*done)(void));
bool aliases_are_preparing(void);

/* Call it with each new snapshot, before workers see it. It keeps the pointer. */
void aliases_follow(const struct snapshot *snapshot);

/* Call it after a server's endpoint has changed, or has been confirmed. */
void aliases_review(void);
