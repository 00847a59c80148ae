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
static struct space_set *_Atomic baselines;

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

static struct counters *find_or_add(struct space_set *_Atomic *list, uint32_t space)
{
    for (struct space_set *set = *list; set; set = set->next)
        if (set->space == space)
            return &set->counters;
    struct space_set *set = allocated(aligned_alloc(_Alignof(struct space_set), sizeof *set));
    *set = (struct space_set){.space = space, .next = *list};
    *list = set;
    return &set->counters;
}

struct counters *counters_for_space(uint32_t space)
{
    return space == 0 ? thread_counters : find_or_add(&space_sets[thread_counters - sets], space);
}

struct counters *counters_baseline(uint32_t space)
{
    return find_or_add(&baselines, space);
}

void tallies_add(void *total, const void *part, size_t size)
{
    for (size_t i = 0; i < size / sizeof(tally); i++)
        tally_add((tally *)total + i, tally_get((const tally *)part + i));
}

void counters_sum(struct counters *total, uint32_t space)
{
    *total = (struct counters){0};
    for (size_t i = 0; i < SETS_MAX; i++) {
        if (space == 0)
            tallies_add(total, &sets[i], sizeof *total);
        for (const struct space_set *set = space_sets[i]; set; set = set->next)
            if (space == 0 || set->space == space)
                tallies_add(total, &set->counters, sizeof *total);
    }
}

/* A set is tallies alone. */
void counters_subtract(struct counters *total, const struct counters *part)
{
    for (size_t i = 0; i < sizeof *total / sizeof(tally); i++)
        tally_add((tally *)total + i, -tally_get((const tally *)part + i));
}
