/*
 * A busy worker that wakes for every request spends most of its time waking, and sends the servers
 * tiny batches. So while it is busy with many clients, it rests between passes, for a small share
 * of the time that their requests spend in queues anyway. It never does at light load, or for a
 * request's first two round trips.
 */
#pragma once

#include "stats/counters.h"

/* How long a busy worker rests, after the requests between these two totals of their latency. */
uint64_t pacing_rest_for(const struct histogram *before, const struct histogram *now,
                         uint64_t round_trip);

void pacing_start(void);

/* Sleeps if the worker is busy enough. Call it after every pass of the loop. */
void pacing_rest(void);
