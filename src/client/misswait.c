#include "client/misswait.h"

#include <xxhash.h>

#include "backend/own.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "route/permission.h"

/* A worker with waiters looks at the table this often, so that a store need not wake anyone. */
#define TICK (2 * MILLISECOND)

/* Whoever stores one key of a multiget tends to store the next, so they are read again together. */
enum { READS_AT_ONCE = 32 };

static _Thread_local struct {
    struct event *timer;
    uint64_t generation; /* of the snapshot at the last tick */
} waits;

struct misswait *misswait_new(struct task *resume)
{
    struct misswait *wait = xcalloc(1, sizeof *wait);
    wait->resume = resume;
    return wait;
}

static void wake(struct miss_waiter *waiter)
{
    loop_defer(CONTAINER_OF(waiter, struct misswait, waiter)->resume);
}

static void on_tick(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    clock_refresh();
    uint64_t generation = current_view ? current_view->snapshot->generation : 0;
    size_t count = misslocks_wake(generation != waits.generation, wake);
    waits.generation = generation;
    gauge_set(GAUGE_MISS_LOCK_WAITERS, count);
    if (count > 0)
        loop_timer_start(waits.timer, TICK);
}

static void start_ticking(void)
{
    if (!waits.timer)
        waits.timer = loop_timer(on_tick, NULL);
    if (!evtimer_pending(waits.timer, NULL)) {
        waits.generation = current_view->snapshot->generation;
        loop_timer_start(waits.timer, TICK);
    }
}

void misswaits_stop(void)
{
    loop_event_free(&waits.timer);
}

/* NULL unless the key is under `miss_lock`. A proxy in front must not wait for its own items. */
static const struct pool *locking_pool(const struct request *request)
{
    const struct command *command = &request->command;
    if (!current_view || command->key_length == 0 || is_own_item(command->key, command->key_length))
        return NULL;
    /* Others would wait in vain for a client that may not store the key. */
    if (current_view->rules &&
        permission_for(request->sequence, command_key(command)) != ACCESS_ALL)
        return NULL;
    const struct pool *pool = layout_pool_for(current_view->layout, request->sequence->space,
                                              command->key, command->key_length);
    return pool && pool->config->miss_lock ? pool : NULL;
}

static uint64_t hash_of(const struct request *request, const struct pool *pool)
{
    return XXH3_64bits_withSeed(request->command.key, request->command.key_length, pool->space);
}

/* A read that has failed is no miss here: its key could not be stored either. */
static bool is_plain_miss(const struct request *request)
{
    const struct command *command = &request->command;
    return reply_is_miss(request->call.kind) && request->call.outcome == OUTCOME_ANSWERED &&
           !(command->traits & TRAIT_WRITES) &&
           (command->traits & TRAIT_RETRIEVAL ||
            (command->verb == VERB_MG && command_find_flag(command, 'v', NULL)));
}

static bool is_hit(const struct request *request)
{
    return request->call.reply &&
           (request->call.kind == REPLY_VALUE || request->call.kind == REPLY_VA);
}

/* A request that the proxy has refused has no `queued_at`. */
static bool ends_lock(const struct request *request)
{
    if (request->command.traits & TRAIT_READS)
        return request->repeated && is_hit(request);
    return request->command.traits & TRAIT_WRITES && request->call.queued_at;
}

static void set_next_misses_aside(struct rereads *rereads, const struct request *first)
{
    unsigned left = READS_AT_ONCE - 1;
    for (struct request *read = first->next; read && left > 0; read = read->next) {
        if (read->finished && is_plain_miss(read) && locking_pool(read)) {
            reread_set_miss_aside(rereads, read);
            left--;
        }
    }
}

/* Returns whether the read now waits. */
static bool note_miss(struct misswait *wait, struct rereads *rereads, struct request *read,
                      bool may_wait)
{
    const struct pool *pool = locking_pool(read);
    if (!pool)
        return false;
    uint64_t duration = pool->config->miss_lock;
    /* Requests that have queued behind a wait share it. A busy client may never be idle, though. */
    bool is_shared = wait->since && (read->repeated || clock_now() < wait->since + 2 * duration);
    uint64_t since = is_shared ? wait->since : clock_now();
    struct miss miss = {.key = hash_of(read, pool),
                        .asked_at = read->call.queued_at,
                        .duration = duration,
                        .until = may_wait ? since + duration : 0};
    if (!misslocks_note_miss(&wait->waiter, miss))
        return false;
    if (!reread_set_miss_aside(rereads, read)) {
        misslocks_cancel(&wait->waiter);
        return false;
    }
    set_next_misses_aside(rereads, read);
    wait->since = since;
    wait->read = read;
    start_ticking();
    return true;
}

void misswait_review(struct misswait *wait, struct throttle *throttle, bool may_wait, bool has_more)
{
    if (!may_wait)
        misslocks_cancel(&wait->waiter);
    struct request *request = throttle->sequence.head;
    for (; request && request->finished; request = request->next) {
        /* A client that will never hear of its miss must not take the lock. */
        if (is_plain_miss(request) && !throttle->given_up &&
            note_miss(wait, &throttle->rereads, request, may_wait))
            return;
        const struct pool *pool = ends_lock(request) ? locking_pool(request) : NULL;
        if (pool)
            misslocks_release(hash_of(request, pool));
        if (request == wait->read) {
            count_one(is_hit(request) ? COUNTER_MISS_LOCK_FOUND : COUNTER_MISS_LOCK_MISSED);
            wait->read = NULL;
        }
    }
    if (!request && !has_more)
        wait->since = 0;
}
