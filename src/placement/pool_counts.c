#include "placement/pool_counts.h"

#include <stdlib.h>

#include "base/alloc.h"

static SLIST_HEAD(, pool_counts) registry;

struct pool_counts *pool_counts_of(uint32_t space)
{
    struct pool_counts *counts;
    for (counts = SLIST_FIRST(&registry); counts; counts = SLIST_NEXT(counts, entry))
        if (counts->space == space)
            return counts;
    counts = allocated(aligned_alloc(_Alignof(struct pool_counts), sizeof *counts));
    *counts = (struct pool_counts){.space = space};
    SLIST_INSERT_HEAD(&registry, counts, entry);
    return counts;
}

void pool_counts_forget(void)
{
    for (struct pool_counts *counts; (counts = SLIST_FIRST(&registry));) {
        SLIST_REMOVE_HEAD(&registry, entry);
        free(counts);
    }
}

void pool_counts_sum(const struct pool_counts *counts, struct pool_lane *total)
{
    *total = (struct pool_lane){0};
    for (const struct pool_lane *lane = counts->lanes; lane < counts->lanes + THREADS_MAX; lane++) {
        tally_add(&total->hits, tally_get(&lane->hits));
        tally_add(&total->misses, tally_get(&lane->misses));
    }
}
