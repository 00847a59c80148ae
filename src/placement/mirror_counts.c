#include "placement/mirror_counts.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

static SLIST_HEAD(, mirror_counts) registry;

struct mirror_counts *mirror_counts_of(uint32_t source_space, uint32_t mirror_space)
{
    struct mirror_counts *counts;
    for (counts = SLIST_FIRST(&registry); counts; counts = SLIST_NEXT(counts, entry))
        if (counts->source_space == source_space && counts->mirror_space == mirror_space)
            return counts;
    counts = allocated(aligned_alloc(_Alignof(struct mirror_counts), sizeof *counts));
    memset(counts, 0, sizeof *counts);
    counts->source_space = source_space;
    counts->mirror_space = mirror_space;
    SLIST_INSERT_HEAD(&registry, counts, entry);
    return counts;
}

void mirror_counts_sum(const struct mirror_counts *counts, struct mirror_lane *total)
{
    *total = (struct mirror_lane){0};
    for (const struct mirror_lane *lane = counts->lanes; lane < counts->lanes + THREADS_MAX;
         lane++) {
        for (size_t kind = 0; kind < MIRROR_KINDS; kind++) {
            tally_add(&total->sent[kind], tally_get(&lane->sent[kind]));
            tally_add(&total->dropped[kind], tally_get(&lane->dropped[kind]));
        }
        for (size_t side = 0; side < MIRROR_SIDES; side++) {
            tally_add(&total->hits[side], tally_get(&lane->hits[side]));
            histogram_merge(&total->latency[side], &lane->latency[side]);
        }
        tally_add(&total->errors, tally_get(&lane->errors));
        tally_add(&total->copies, tally_get(&lane->copies));
        tally_add(&total->compared, tally_get(&lane->compared));
    }
}
