/* How the reads of one pool have ended. It outlives reloads. */
#pragma once

#include <sys/queue.h>

#include "config/config.h"
#include "stats/counters.h"

/* One worker's. */
struct pool_lane {
    _Alignas(64) tally hits;
    tally misses;
};

struct pool_counts {
    struct pool_lane lanes[THREADS_MAX];
    uint32_t space;
    SLIST_ENTRY(pool_counts) entry;
};

/* Main thread. Finds those of the pool with that space, or makes them to last with the process. */
struct pool_counts *pool_counts_of(uint32_t space);

/* Frees them all, once no snapshot is left. */
void pool_counts_forget(void);

void pool_counts_sum(const struct pool_counts *counts, struct pool_lane *total);
