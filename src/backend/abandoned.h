/*
 * Connections that were given up with writes unanswered. A frozen server still runs those writes
 * when it thaws, even after newer ones. So no recorded key is deleted there while its ledger counts
 * such a connection: until the server closes it, or has answered probes for ABANDONED_GRACE.
 */
#pragma once

#include "server/server.h"

#define ABANDONED_GRACE (5 * SECOND)

/* Takes over `socket`, and counts it in the server's ledger. */
void abandoned_watch(struct server *server, int socket);

/* Drops this thread's abandoned connections to `server`. */
void abandoned_forget(const struct server *server);

/* The janitor's. Stops counting an earlier process's connections, after ABANDONED_GRACE. */
void abandoned_tick_inherited(struct server *server);
