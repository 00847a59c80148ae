#include "stats/counters.h"

#include <assert.h>

enum { SETS_MAX = 128 };

static struct counters sets[SETS_MAX];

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

void counters_sum(struct counters *total)
{
    *total = (struct counters){0};
    for (const struct counters *set = sets; set < sets + SETS_MAX; set++) {
        add_each(total->counts, set->counts, COUNTER_COUNT);
        add_each(total->gauges, set->gauges, GAUGE_COUNT);
        histogram_merge(&total->read_latency, &set->read_latency);
        histogram_merge(&total->write_latency, &set->write_latency);
    }
}
