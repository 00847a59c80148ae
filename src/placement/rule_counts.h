/* What the rule of one name has done. It lasts as long as the process, and so outlives reloads. */
#pragma once

#include "config/rules.h"
#include "stats/counters.h"

/* An upgrade stores them in this order. */
enum rule_count { RULE_REQUESTS, RULE_REFUSED, RULE_HELD, RULE_HELD_TIME, RULE_COUNTS };

struct rule_counts {
    char *refusal; /* the reply, which may wait for a client long after its rule has gone */
    struct rule_lane {
        _Alignas(64) tally counts[RULE_COUNTS];
    } lanes[]; /* one for each worker, and one for what earlier programs have counted */
};

/* Main thread, once the loops are open and before workers see the rules. Sets their `counts`. */
void rule_counts_bind(struct rules *rules);

/* Main thread. Finds those of a name, or makes them. */
struct rule_counts *rule_counts_of(const char *name);

/* Adds to the calling worker's count. */
void rule_counts_add(struct rule_counts *counts, enum rule_count which, uint64_t amount);

/* Main thread. Adds what an earlier program has counted. */
void rule_counts_inherit(struct rule_counts *counts, enum rule_count which, uint64_t amount);

uint64_t rule_counts_sum(const struct rule_counts *counts, enum rule_count which);
