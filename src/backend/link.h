/* This thread's connection to one server, which all of its clients share. */
#pragma once

#include "backend/call.h"
#include "cluster/server.h"

/*
 * Queues the call, connecting if need be. Its done() runs exactly once, and never before this
 * returns. Calls on one key run in order, and when one fails, so do all that were queued behind it.
 */
void link_send(struct server *server, struct call *call);

/* Keeps the calls queued so far ahead of all later ones, whatever their positions. */
void links_seal(void);

/* From now on, every call of this thread ends with OUTCOME_DOWN, those under way included. */
void links_shut_down(void);

/* Ends this thread's dealings with the server. Calls that are left end with OUTCOME_DOWN. */
void link_close(struct server *server);
