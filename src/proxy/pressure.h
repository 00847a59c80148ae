/* Keeps the process under `memory_limit` by dropping the client that holds the most. */
#pragma once

#include "proxy/client.h"

/* Main thread. Each worker is woken through its own loop when the heaviest client is its own. */
void pressure_init(struct loop *const *loops, unsigned count);

/* The rest is for workers. */

/* Call when a client may have grown, and when one is freed. */
void pressure_note(const struct client *client);
void pressure_note_freed(void);

/* Call now and then: the heaviest client may have shrunk below another. */
void pressure_rescan(void);

/*
 * A dropped client's writes still wait for their servers. While those take much memory, no client
 * may start anything that would bring it to PRESSURE_SMALL_BYTES, or dropping would free nothing.
 */
enum { PRESSURE_SMALL_BYTES = 32 << 10 };
bool pressure_is_choking(void);

/* Call after every pass. */
void pressure_relieve(void);
