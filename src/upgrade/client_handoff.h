/*
 * How connections get from one program's workers to the next one's:
 *
 *   1. TLS clients are answered and closed, and the janitor comes to rest. Plain clients go on.
 *   2. Nothing more is read, and what is at the servers comes back, or fails after a second.
 *   3. Each connection is packed, and its socket is left open across exec().
 *
 * These functions are for the main thread.
 */
#pragma once

#include "protocol/codec.h"

/*
 * The free memory that packing needs at worst, as a multiple of what the clients hold: one client's
 * bytes and everybody's are each in an encoder, which grows by doubling.
 */
enum { CLIENT_HANDOFF_COPIES = 4 };

/* Begins step 1, and tells whether it is over. */
void client_handoff_prepare(void);
bool client_handoff_is_prepared(void);

/* Steps 2 and 3. No worker runs again. A client whose buffers cannot be copied is left behind. */
void client_handoff_pack(struct encoder *out);

/* How many connections that wrote, and the memory that they will take. */
size_t client_handoff_count(struct span connections);
size_t client_handoff_weigh(struct span connections);

/* After listeners_serve(): shares them out among the workers, and waits until those have them. */
void client_handoff_unpack(struct span connections);
