/* This thread's connection to one server, which all of its clients share. */
#pragma once

#include "backend/call.h"
#include "backend/handshake.h"
#include "backend/pins.h"

/*
 * Queues the call, connecting if need be. Its done() runs exactly once, and never before this
 * returns. Calls on one key run in order, and when the connection fails, so do all of its calls.
 */
void link_send(struct server *server, struct call *call);

/* Which meta commands the server takes, as far as this thread's connection has asked. */
enum dialect link_dialect(const struct server *server);

/* Has the connection find that out before its next call, meta or not, and after each reconnect. */
void link_learn_dialect(struct server *server);

/* Whether a link has left replies unread, for others' sake, since this was last called. */
bool links_take_backlog(void);

/* Keeps the calls queued so far ahead of all later ones, whatever their positions. */
void links_seal(void);

/* Makes each write that is under way hold its key's lock until it ends: see pins.h. */
void links_pin_writes(lock_finder *find_lock);

/* From now on, every call of this thread ends with OUTCOME_DOWN, those under way included. */
void links_shut_down(void);

/* Closes this thread's connection to the server. Calls that are left end with OUTCOME_DOWN. */
void link_close(struct server *server);
