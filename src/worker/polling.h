/*
 * With a few clients that each wait for their reply, most of a request's time goes into waking the
 * worker's core. So the worker may look for more work for a moment before it sleeps.
 *
 * Under `busy_poll = auto` it does so only while requests come close together, its polls find work,
 * and nothing else wants its core.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Main thread. `setting` is busy_poll. */
void polling_configure(uint64_t setting);

/* loop_run_pass(), which polls first if that is worth while. */
void polling_run_pass(void);

/* Call every few milliseconds, with the number of reads from clients since the last call. */
void polling_review(uint64_t inputs, uint64_t elapsed, bool crowded);
