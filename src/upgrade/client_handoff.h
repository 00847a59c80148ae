/*
 * How connections get from one program's workers to the next one's, in an upgrade:
 *
 *   1. TLS clients are answered and closed, and the janitor comes to rest. Plain clients are
 * served.
 *   2. Nothing more is read, and what is at the servers comes back, or fails after a second.
 *   3. Each connection is packed, and its socket is left open across exec().
 */
#pragma once

#include "protocol/codec.h"

/*
 * The free memory that packing needs at worst, as a multiple of what the clients hold: one client's
 * bytes and everybody's are each in an encoder, which grows by doubling.
 */
enum { CLIENT_HANDOFF_COPIES = 4 };

/* Step 1, on any thread. `done` runs once it is through. */
void client_handoff_prepare(bool is_janitor, void (*done)(void));

/*
 * Steps 2 and 3, on a thread that gets no more connections. Its loop must never run again. All
 * threads pass the same `out`. A client whose buffers `free_memory` has no room for is left behind.
 */
void client_handoff_depart(struct encoder *out, size_t (*free_memory)(void));

/* Any thread. How many connections client_handoff_depart() wrote, and the memory that they will
 * take. */
size_t client_handoff_count(struct span connections);
size_t client_handoff_weigh(struct span connections);

/*
 * First worker. Shares out what client_handoff_depart() wrote, which is borrowed until each worker
 * has run its tasks. `renumber` gives the socket that a listener of the earlier program has now, or
 * -1. Returns how many connections there were.
 */
size_t client_handoff_arrive(struct span connections, int (*renumber)(int listener));
