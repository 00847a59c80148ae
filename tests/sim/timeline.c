#include "timeline.h"

#include "arena.h"
#include "setup.h"
#include "verdict.h"

void timeline_init(struct timeline *timeline, const struct key *key)
{
    timeline->key = key;
    timeline->count = 0;
    for (size_t i = 0; i < history.operation_count; i++)
        if (history.operations[i]->key == key || history.operations[i]->action == ACTION_FLUSH)
            timeline->operations[timeline->count++] = history.operations[i];
    timeline->operations[timeline->count] = NULL;
}

bool is_in_doubt(const struct operation *operation)
{
    /* A `gat` that fails looks like a miss. */
    return operation->action != ACTION_READ &&
           (operation->result == RESULT_FAILED || operation->result == RESULT_UNKNOWN ||
            operation->result == RESULT_SILENT ||
            (operation->action == ACTION_TOUCH && operation->result == RESULT_ABSENT));
}

bool precedes_for(const struct operation *a, const struct operation *b,
                  const struct operation *witness)
{
    /* The proxy undoes a write that runs late, except an add, which may be somebody's lock. */
    if (a->action == ACTION_ADD && (a->result == RESULT_FAILED || a->result == RESULT_UNKNOWN))
        return false;
    if (is_in_doubt(a) &&
        (a->life != b->life || a->life != witness->life || a->result == RESULT_UNKNOWN))
        return a->settled < b->sent;
    return a->answered < b->sent ||
           (a->connection == b->connection && a->id < b->id && a->result != RESULT_UNKNOWN);
}

bool precedes(const struct operation *a, const struct operation *b)
{
    return precedes_for(a, b, b);
}

static bool is_remembered_by(const struct operation *write, const struct operation *witness)
{
    if (write->life == witness->life)
        return precedes(write, witness);
    return setup.has_state_dir && write->process == witness->process &&
           write->result == RESULT_FAILED && write->answered < witness->sent;
}

bool is_known_to(const struct operation *write, const struct operation *witness)
{
    if (is_remembered_by(write, witness))
        return true;
    return write->life != witness->life && precedes(write, witness) && write->is_told &&
           (!setup.hot_cache || write->settled + setup.hot_cache + SLACK < witness->sent);
}

bool may_have_run(const struct operation *operation)
{
    /* A `gat` that fails looks like a miss. */
    return operation->result != RESULT_PRESENT &&
           (operation->result != RESULT_ABSENT || operation->action == ACTION_TOUCH ||
            (operation->action == ACTION_DELETE && !operation->token_source));
}

bool is_store(const struct operation *operation)
{
    return operation->action == ACTION_SET || operation->action == ACTION_ADD ||
           operation->action == ACTION_REPLACE;
}

bool is_delayed_flush(const struct operation *operation)
{
    return operation->action == ACTION_FLUSH && operation->lifetime > 0;
}

bool replaces_value(const struct operation *operation)
{
    if (operation->result == RESULT_UNKNOWN || !may_have_run(operation))
        return false;
    if (operation->action == ACTION_ADD)
        return operation->result == RESULT_DONE;
    return operation->action != ACTION_READ && operation->action != ACTION_TOUCH &&
           !is_delayed_flush(operation);
}

/*
 * A write that waits in vain for one server is recorded against all that it should have reached. If
 * the records are full, those lose everything, however well they are.
 */
unsigned servers_that_matter(const struct key *key, uint64_t from)
{
    unsigned holders = 0;
    for (unsigned i = 0; i < SERVER_COUNT; i++)
        holders |= key->held_until[i] + setup.lease >= from ? 1U << i : 0;
    bool writes_fan_out = history.change_count > 0;
    for (size_t i = 0; i < POOL_COUNT; i++)
        writes_fan_out |=
            setup.placement.pools[i].replicas > 1 || setup.placement.pools[i].failover;
    return setup.record_bytes && writes_fan_out ? ~0U : holders;
}

static void describe(struct bytes *text, const struct operation *operation)
{
    static const char *const results[] = {"no answer",    "done",   "no item",
                                          "item present", "failed", "noreply"};
    if (operation)
        bytes_print(text, "\n  #%u by client %u of p%u, from %.6f to %.6f, %s: %.60s",
                    operation->id, operation->connection, operation->process,
                    seconds_at(operation->sent), seconds_at(operation->answered),
                    results[operation->result], operation->line);
}

void accuse(const char *offence, const struct operation *witness, const struct operation *cause,
            const struct operation *other)
{
    if (verdict_so_far()->failed)
        return;
    struct bytes text = {0};
    bytes_print(&text, "%s", offence);
    describe(&text, cause);
    describe(&text, other);
    describe(&text, witness);
    verdict_fail(witness->key ? witness->key->name : NULL, "%s", text.start);
    verdict_date(witness->answered);
}
