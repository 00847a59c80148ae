#include "stats/counters.h"

#include <assert.h>
#include <stdlib.h>

#include "base/alloc.h"

enum { SETS_MAX = 128 };

struct space_set {
    struct counters counters;
    uint32_t space;
    struct space_set *next;
};

static struct counters sets[SETS_MAX];
static struct space_set *_Atomic space_sets[SETS_MAX]; /* each thread's list only grows */

_Thread_local struct counters *thread_counters;

void counters_attach(unsigned index)
{
    assert(index < SETS_MAX);
    thread_counters = &sets[index];
}

const struct counters *counters_of(unsigned index)
{
    return &sets[index];
}

struct counters *counters_for_space(uint32_t space)
{
    if (space == 0)
        return thread_counters;
    struct space_set *_Atomic *list = &space_sets[thread_counters - sets];
    for (struct space_set *set = *list; set; set = set->next)
        if (set->space == space)
            return &set->counters;
    struct space_set *set = allocated(aligned_alloc(_Alignof(struct space_set), sizeof *set));
    *set = (struct space_set){.space = space, .next = *list};
    *list = set;
    return &set->counters;
}

static void add_each(tally *totals, const tally *parts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tally_add(&totals[i], tally_get(&parts[i]));
}

void histogram_merge(struct histogram *total, const struct histogram *part)
{
    add_each(total->buckets, part->buckets, HISTOGRAM_BUCKETS);
    add_each(&total->sum, &part->sum, 1);
}

static void add_set(struct counters *total, const struct counters *set)
{
    add_each(total->counts, set->counts, COUNTER_COUNT);
    add_each(total->gauges, set->gauges, GAUGE_COUNT);
    add_each(total->results, set->results, RESULT_COUNT);
    add_each(&total->clients_closed, &set->clients_closed, 1);
    histogram_merge(&total->read_latency, &set->read_latency);
    histogram_merge(&total->write_latency, &set->write_latency);
    histogram_merge(&total->read_sizes, &set->read_sizes);
    histogram_merge(&total->written_sizes, &set->written_sizes);
}

void counters_sum(struct counters *total)
{
    *total = (struct counters){0};
    for (size_t i = 0; i < SETS_MAX; i++) {
        add_set(total, &sets[i]);
        for (const struct space_set *set = space_sets[i]; set; set = set->next)
            add_set(total, &set->counters);
    }
}

void counters_sum_space(struct counters *total, uint32_t space)
{
    *total = (struct counters){0};
    for (size_t i = 0; i < SETS_MAX; i++)
        for (const struct space_set *set = space_sets[i]; set; set = set->next)
            if (set->space == space)
                add_set(total, &set->counters);
}
