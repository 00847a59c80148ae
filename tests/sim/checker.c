#include "checker.h"

#include <sys/param.h>

#include "errors.h"
#include "freshness.h"
#include "retention.h"
#include "setup.h"
#include "verdict.h"

#define TURN (10 * MILLISECOND)

/* Nothing is served from when a delayed flush is due until each server has taken or missed it. */
static bool meets_due_flush(const struct operation *operation)
{
    for (size_t i = 0; i < operation->id; i++) {
        const struct operation *flush = history.operations[i];
        uint64_t due = flush->sent + (uint64_t)flush->lifetime;
        if (is_delayed_flush(flush) && due <= operation->answered &&
            operation->sent <= due + setup.timeout + setup.lease)
            return true;
    }
    return false;
}

/* Every server that it may have to wait for. The keys of a multiget share one error. */
static unsigned servers_of(const struct operation *operation)
{
    /* Before the first map, it goes by a file. */
    unsigned servers = operation->servers && !meets_due_flush(operation) ? 0 : ~0U;
    size_t id = operation->id;
    while (id > 0 && history.operations[id - 1]->line == operation->line)
        id--;
    for (; id < history.operation_count && history.operations[id]->line == operation->line; id++)
        servers |= history.operations[id]->key
                       ? history.operations[id]->key->holders |
                             servers_that_matter(history.operations[id]->key, operation->sent)
                       : ~0U;
    return servers;
}

/* Where a key is copied, each request of another client for it may have the copy lock first. */
static uint64_t time_in_line(const struct operation *operation)
{
    bool is_copied = operation->key && __builtin_popcount(operation->key->holders) > 1;
    return is_copied ? history_count_rivals(operation) * TURN : 0;
}

static uint64_t time_frozen(const struct operation *operation)
{
    uint64_t time = 0;
    FOR_EACH_FAULT (fault)
        if (fault->kind == FAULT_FREEZE && fault->processes >> operation->process & 1 &&
            fault->from <= operation->answered && fault->ends >= operation->sent)
            time += fault->ends - fault->from;
    return time;
}

static void check_service(const struct operation *operation)
{
    if (operation->result == RESULT_UNKNOWN || operation->answered >= history.promise_ends)
        return;
    bool troubled =
        history_has_fault(servers_of(operation), operation->sent, operation->answered) ||
        history_has_delay(1U << operation->process, operation->sent, operation->answered);
    /* A server does not join while a write may yet land there. */
    troubled |= operation->meets_outage &&
                history_has_fault(servers_of(operation),
                                  operation->sent - MIN(operation->sent, LATE_WRITE_TIME),
                                  operation->answered);
    uint64_t waited = operation->answered - operation->allowed_from;
    /* A flush may go round twice. */
    uint64_t extra = operation->action == ACTION_FLUSH ? setup.timeout : 0;
    if (waited > operation->requests * (setup.deadline + extra) + SLACK + time_frozen(operation))
        accuse("a request outlasted its deadline", operation, NULL, NULL);
    /* The reads that make a key hot are a queue of their own. */
    if (troubled || setup.hot_cache)
        return;
    /* It has to get into the map, which takes no amendment while a step's claim stands. */
    if (is_delayed_flush(operation) && waited < 3 * setup.lease)
        return;
    /* Its deadline may have passed while it was held back behind a flush. */
    if (operation->result == RESULT_FAILED && operation->allowed_from < operation->sent + SLACK &&
        time_in_line(operation) < setup.deadline)
        accuse("a request failed though its servers were well", operation, NULL, NULL);
    /* A flush also waits for the map to be put back. */
    if (operation->requests == 1 && operation->action != ACTION_FLUSH && waited > 2 * SLACK &&
        waited > 2 * SLACK + time_in_line(operation))
        accuse("a request waited though its servers were well", operation, NULL, NULL);
}

void checker_judge(void)
{
    errors_settle();
    for (size_t i = 0; i < setup.key_count && !verdict_so_far()->failed; i++) {
        struct timeline timeline;
        timeline_init(&timeline, &history.keys[i]);
        FOR_EACH_OPERATION (operation, &timeline) {
            if (operation->key && operation->answered < history.promise_ends) {
                freshness_check(&timeline, operation);
                retention_check(&timeline, operation);
            }
        }
    }
    for (size_t i = 0; i < history.operation_count; i++)
        check_service(history.operations[i]);
}
