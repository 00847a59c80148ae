#include "job/flushes.h"

#include <stdatomic.h>

#include "backend/own.h"

static _Atomic uint64_t begun_count;
static _Atomic uint64_t ended_count;
static _Atomic uint64_t newest_generation;

void flushes_begin(const struct view *view)
{
    uint64_t generation = view->snapshot->generation;
    for (uint64_t newest = newest_generation; newest < generation;)
        if (atomic_compare_exchange_weak(&newest_generation, &newest, generation))
            break;
    begun_count++;
}

void flushes_end(void)
{
    ended_count++;
}

uint64_t flushes_ended(void)
{
    return ended_count;
}

bool flushes_since(uint64_t ended, const struct view *view)
{
    return begun_count != ended || newest_generation > view->snapshot->generation;
}

void flushes_reach_mirror(const struct pool *mirror)
{
    for (size_t i = 0; !mirror->mirroring.is_in_use && i < mirror->member_count; i++)
        if (!mirror->members[i].server->down)
            own_send(mirror->members[i].server, VERB_FLUSH_ALL, "", NULL, NULL);
}
