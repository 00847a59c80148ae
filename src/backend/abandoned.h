/*
 * Connections given up with writes unanswered. A server that was only frozen still runs those
 * writes when it thaws, even after newer ones, so nothing is invalidated on it while its ledger
 * counts one. The doubt ends when the server closes its side, or has answered probes for a grace
 * period.
 */
#pragma once

#include "server/server.h"

#define ABANDONED_GRACE (5 * SECOND)

/* Takes over `socket`. */
void abandoned_watch(struct server *server, int socket);

/* Drops this thread's abandoned connections to `server`. */
void abandoned_forget(const struct server *server);

/* The janitor's. Connections that can no longer be watched get the full grace. */
void abandoned_tend_inherited(struct server *server);
