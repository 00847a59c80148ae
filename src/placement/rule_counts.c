#include "placement/rule_counts.h"

#include <search.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/loop.h"

static void *registry;

static int by_refusal(const void *left, const void *right)
{
    return strcmp(((const struct rule_counts *)left)->refusal,
                  ((const struct rule_counts *)right)->refusal);
}

struct rule_counts *rule_counts_of(const char *name)
{
    size_t size =
        sizeof(struct rule_counts) + (loops_worker_count() + 1) * sizeof(struct rule_lane);
    struct rule_counts *fresh = allocated(aligned_alloc(_Alignof(struct rule_counts), size));
    memset(fresh, 0, size);
    fresh->refusal = xasprintf("CLIENT_ERROR refused by rule %s\r\n", name);
    struct rule_counts **found = allocated(tsearch(fresh, &registry, by_refusal));
    if (*found != fresh) {
        free(fresh->refusal);
        free(fresh);
    }
    return *found;
}

void rule_counts_bind(struct rules *rules)
{
    for (size_t i = 0; i < rules->count; i++)
        if (!rules->list[i].counts)
            rules->list[i].counts = rule_counts_of(rules->list[i].name);
}

void rule_counts_add(struct rule_counts *counts, enum rule_count which, uint64_t amount)
{
    tally_add(&counts->lanes[loop_index()].counts[which], amount);
}

void rule_counts_inherit(struct rule_counts *counts, enum rule_count which, uint64_t amount)
{
    tally_add(&counts->lanes[loops_worker_count()].counts[which], amount);
}

uint64_t rule_counts_sum(const struct rule_counts *counts, enum rule_count which)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i <= loops_worker_count(); i++)
        sum += tally_get(&counts->lanes[i].counts[which]);
    return sum;
}
