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

/*
 * Decides whether to poll. Call it every few milliseconds, with the reads from clients in that
 * time. `crowded` means that many clients have sent something.
 */
void polling_review(uint64_t inputs, uint64_t elapsed, bool crowded);
