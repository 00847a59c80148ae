/*
 * A busy worker that wakes for every request spends most of its time waking, and sends the servers
 * tiny batches. So while it is busy with many clients, it rests briefly between passes, for a small
 * share of the time that requests are taking anyway. At light load it never does.
 */
#pragma once

#include <stdint.h>

void pacing_start(void);

/* Call when a client has sent something. `mark` is a word of that client's, at first 0. */
void pacing_note_input(uint32_t *mark);

/* Call after every pass. */
void pacing_rest(void);
