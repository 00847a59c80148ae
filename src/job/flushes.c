#include "job/flushes.h"

#include <stdatomic.h>

#include "backend/own.h"

enum { SLOTS = 4096 };

/* By space. Pools that share a slot take each other's flushes for their own. */
static _Atomic uint64_t begun_counts[SLOTS];
static _Atomic uint64_t ended_counts[SLOTS];
static _Atomic uint64_t newest_generation;

void flushes_begin(const struct view *view, uint32_t space)
{
    uint64_t generation = view->snapshot->generation;
    for (uint64_t newest = newest_generation; newest < generation;)
        if (atomic_compare_exchange_weak(&newest_generation, &newest, generation))
            break;
    begun_counts[space % SLOTS]++;
}

void flushes_end(uint32_t space)
{
    ended_counts[space % SLOTS]++;
}

static uint64_t count_for(const _Atomic uint64_t *counts, const struct pool *pool)
{
    return counts[pool->space % SLOTS] + (pool->config->port_only ? 0 : counts[0]);
}

uint64_t flushes_ended(const struct pool *pool)
{
    return count_for(ended_counts, pool);
}

bool flushes_since(uint64_t ended, const struct view *view, const struct pool *pool)
{
    return count_for(begun_counts, pool) != ended || newest_generation > view->snapshot->generation;
}

void flushes_reach_mirror(const struct pool *mirror)
{
    for (size_t i = 0; !mirror->mirroring.is_in_use && i < mirror->node_count; i++)
        if (!mirror->nodes[i].server->down)
            own_send(mirror->nodes[i].server, VERB_FLUSH_ALL, "", NULL, NULL);
}
