/* What has been sent to one pool's mirror, and how the two compare. It outlives reloads. */
#pragma once

#include <sys/queue.h>

#include "config/config.h"
#include "stats/counters.h"
#include "stats/window.h"

enum mirror_kind { MIRROR_READ, MIRROR_WRITE, MIRROR_KINDS };
enum mirror_side { SIDE_SOURCE, SIDE_MIRROR, MIRROR_SIDES };

/* One worker's. */
struct mirror_lane {
    _Alignas(64) tally sent[MIRROR_KINDS];
    tally dropped[MIRROR_KINDS];
    tally errors;
    tally copies;   /* items fetched from the source and stored */
    tally compared; /* reads that both pools have answered; the next two are of those */
    tally hits[MIRROR_SIDES];
    struct histogram latency[MIRROR_SIDES];
};

struct mirror_counts {
    struct mirror_lane lanes[THREADS_MAX];
    _Atomic size_t queued; /* by all workers */
    _Atomic size_t queued_bytes;
    struct window recent; /* admin/recent.c writes it, and the next */
    uint64_t trial;       /* identifies the servers and the share that `recent` is about */
    uint32_t source_space;
    uint32_t mirror_space;
    SLIST_ENTRY(mirror_counts) entry;
};

/* Main thread. Finds those of the pair, or makes them to last as long as the process. */
struct mirror_counts *mirror_counts_of(uint32_t source_space, uint32_t mirror_space);

void mirror_counts_sum(const struct mirror_counts *counts, struct mirror_lane *total);
