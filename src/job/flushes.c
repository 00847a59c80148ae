#include "job/flushes.h"

#include <stdatomic.h>

#include "base/clock.h"
#include "cluster/observer.h"

static _Atomic uint64_t begun_count;
static _Atomic uint64_t ended_count;
static _Atomic uint64_t last_due; /* counts from its start, for a server that joins midway */
static _Atomic uint64_t last_unrefused_due;
static _Atomic uint64_t last_pool_due;
static _Atomic uint64_t newest_generation;

void flushes_begin(const struct view *view, struct flush flush)
{
    uint64_t generation = view->snapshot->generation;
    for (uint64_t newest = newest_generation; newest < generation;)
        if (atomic_compare_exchange_weak(&newest_generation, &newest, generation))
            break;
    begun_count++;
    if (!flush.of_one_pool)
        last_due = flush.due;
    else if (flush.due)
        last_pool_due = flush.due;
}

void flushes_end(struct flush flush, bool refused_by_all)
{
    if (!flush.of_one_pool && refused_by_all)
        atomic_compare_exchange_strong(&last_due, &flush.due, 0);
    else if (!flush.of_one_pool)
        last_unrefused_due = flush.due;
    ended_count++;
    if (observer)
        flushes_report();
}

uint64_t flushes_ended(void)
{
    return ended_count;
}

bool flushes_since(uint64_t ended, const struct view *view)
{
    return begun_count != ended || newest_generation > view->snapshot->generation;
}

/* Each server goes by its own clock, which counts whole seconds. One that missed it comes last. */
static bool is_near(uint64_t due, uint64_t since)
{
    return due > 0 && clock_now() + SECOND >= due && since <= due + SECOND;
}

bool flushes_fell_due(uint64_t since)
{
    return is_near(last_due, since) || is_near(last_unrefused_due, since) ||
           is_near(last_pool_due, since);
}

static uint64_t delayed_due(void)
{
    uint64_t due = last_due;
    /* A flush that has been refused, or may yet be, cancels no earlier one. */
    return due ? due : last_unrefused_due;
}

void flushes_catch_up(struct server *newcomer)
{
    uint64_t due = delayed_due();
    if (due > clock_now())
        ledger_note_flush(newcomer->ledger, due, true);
}

static void catch_up_pool(const struct pool *before, const struct pool *after)
{
    for (size_t i = 0; before->member_count > 0 && i < after->member_count; i++)
        if (!pool_has_server(before, after->members[i].server))
            ledger_pass_on_delayed_flush(before->members[0].server->ledger,
                                         after->members[i].server->ledger);
}

void flushes_catch_up_pools(const struct layout *before, const struct layout *after)
{
    for (size_t i = 0; last_pool_due && i < before->pool_count; i++) {
        const struct pool *namesake = layout_pool_named(after, before->pools[i].config->name);
        if (namesake)
            catch_up_pool(&before->pools[i], namesake);
    }
}

void flushes_report(void)
{
    /* Of two threads that report at once, the later must not have read the earlier time. */
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&mutex);
    observer->delayed_flush(delayed_due());
    pthread_mutex_unlock(&mutex);
}

void flushes_restore(uint64_t due)
{
    last_unrefused_due = due;
}

void flushes_restore_of_pool(uint64_t due)
{
    if (due > last_pool_due)
        last_pool_due = due;
}
