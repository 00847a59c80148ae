#include "retention.h"

#include <sys/param.h>

#include "setup.h"

/* Each copy of an item may expire this much before its source. */
#define COPY_LOSS (2 * SECOND)

/* A hand-over reads from this many earlier placements. */
enum { PLACEMENTS_READ = 8 };

struct period {
    uint64_t from;
    uint64_t until;
};

static bool falls_in(const struct change *change, struct period period)
{
    return change->until + SLACK >= period.from && change->at <= period.until;
}

static bool is_surely_swept(const struct change *change, size_t key)
{
    const struct change *next = change + 1;
    return change->sweep[key] && change->handover[key] >= 2 * SECOND && !setup.without_meta &&
           !history_has_fault(~0U, change->at, change->over) &&
           !history_has_delay(~0U, change->at, change->over) &&
           (next == history.changes + history.change_count || next->at > change->over);
}

static bool move_may_lose(const struct change *change, size_t key, uint64_t until)
{
    const struct change *end = history.changes + history.change_count;
    if (is_surely_swept(change, key) || until + SLACK < change->over)
        return false;
    return end - change >= PLACEMENTS_READ || until + SLACK >= change->at + change->handover[key];
}

/* An `add` that wins has been answered by its server. So a fault that cost that no item is no
 * excuse. */
static bool fault_may_lose(const struct operation *witness, struct period period)
{
    unsigned servers = servers_that_matter(witness->key, period.from);
    bool is_plain = __builtin_popcount(servers) == 1 && history.last_cleaning < period.from &&
                    !setup.placement.pools[0].failover && !setup.placement.pools[1].failover;
    enum harm least = witness->action == ACTION_ADD && is_plain ? HARM_ITEMS : HARM_NONE;
    FOR_EACH_FAULT (fault)
        if (fault->kind <= FAULT_PARTITION && fault->harm >= least && fault->servers & servers &&
            fault->from <= period.until && fault->until >= period.from)
            return true;
    return false;
}

/* A server that has lost the map is not used by a proxy that starts with a file that lacks it. */
static bool may_be_disowned(const struct operation *witness, struct period period)
{
    FOR_EACH_FAULT (fault)
        if (fault->kind == FAULT_EVICTION && fault->servers & witness->key->holders &&
            setup_has(HAZARD_CHANGES) &&
            (period.from <= witness->life->from || witness->meets_outage) &&
            fault->from <= witness->life->first_lease && witness->life->from <= fault->until)
            return true;
    return false;
}

static bool world_may_lose(const struct operation *witness, struct period period)
{
    const struct key *key = witness->key;
    if (fault_may_lose(witness, period) || may_be_disowned(witness, period) ||
        (setup.without_meta & (key->holders | 1U << SPARE_MACHINE) &&
         __builtin_popcount(key->holders) > 1))
        return true;
    for (size_t i = 0; i < history.change_count; i++) {
        const struct change *change = &history.changes[i];
        if (change->moved & key->bit && falls_in(change, period) &&
            move_may_lose(change, (size_t)(key - history.keys), period.until))
            return true;
    }
    return false;
}

/* By how much an item may fall short of the lifetime that it was given. */
static uint64_t shortfall(const struct key *key, struct period period)
{
    /* A server's clock may be about to tick, and a date may be over a second away. */
    uint64_t loss = 2 * SECOND + SLACK;
    if (__builtin_popcount(key->holders) > 1)
        loss += COPY_LOSS;
    for (size_t i = 0; i < history.change_count; i++)
        if (history.changes[i].moved & key->bit && falls_in(&history.changes[i], period))
            loss += COPY_LOSS;
    return loss;
}

static bool has_met_freeze(const struct operation *operation)
{
    FOR_EACH_FAULT (fault)
        if (fault->kind == FAULT_FREEZE && fault->processes >> operation->process & 1 &&
            fault->from <= operation->answered && fault->from >= operation->sent)
            return true;
    return false;
}

/* A read that fails looks like a miss, and a write under `noreply` shows nothing. */
static bool may_have_timed_out(const struct operation *read)
{
    /* It also fails if it wakes from a freeze, and goes on under a placement that is over. */
    bool hides_failure = read->action == ACTION_READ || read->action == ACTION_TOUCH ||
                         read->result == RESULT_SILENT;
    /* Any delay may do that to a write: see confirm.h. */
    bool is_held_up = has_met_freeze(read) ||
                      (read->action != ACTION_READ &&
                       history_has_delay(1U << read->process, read->sent, read->answered));
    if (hides_failure && history.change_count > 0 && is_held_up)
        return true;
    return read->answered + MILLISECOND >= read->sent + setup.deadline;
}

static bool may_remove(const struct operation *operation, uint64_t expiring_by)
{
    if (!may_have_run(operation) || operation->action == ACTION_READ)
        return false;
    if (operation->action == ACTION_DELETE || operation->action == ACTION_FLUSH ||
        operation->result == RESULT_FAILED || operation->result == RESULT_UNKNOWN ||
        (is_in_doubt(operation) && may_have_timed_out(operation)))
        return true;
    return operation->action != ACTION_EDIT &&
           operation->sent + (uint64_t)operation->lifetime <= expiring_by;
}

static bool is_over_before(const struct operation *operation, const struct operation *store)
{
    if (is_delayed_flush(operation))
        return operation->settled < store->sent;
    /* A write that has timed out may land late, so its key is deleted once it has. */
    bool may_linger =
        is_in_doubt(operation) &&
        (setup_is_group() || has_met_freeze(operation) ||
         history_has_fault(store->key->holders, operation->sent, operation->answered));
    /* A record from `state_dir` stays for as long as its write may yet land. */
    if (is_in_doubt(operation) && setup.has_state_dir && operation->life != store->life &&
        operation->process == store->process && store->sent < store->life->from + LATE_WRITE_TIME)
        return false;
    return precedes(operation, store) && (!may_linger || operation->settled < store->sent);
}

/* Whether the item can have gone, if `store` ran before `witness`. */
static bool may_be_lost(const struct timeline *timeline, const struct operation *store,
                        const struct operation *witness)
{
    struct period period = {MIN(store->sent, witness->sent),
                            MAX(store->answered, witness->answered)};
    uint64_t expiring_by = period.until + shortfall(timeline->key, period);
    if (world_may_lose(witness, period))
        return true;
    FOR_EACH_OPERATION (other, timeline)
        if (other != witness && !precedes(witness, other) && !is_over_before(other, store) &&
            may_remove(other, expiring_by))
            return true;
    return false;
}

static void check_lock(const struct timeline *timeline, const struct operation *winner)
{
    FOR_EACH_OPERATION (rival, timeline)
        if (rival->id < winner->id && rival->action == ACTION_ADD && rival->result == RESULT_DONE &&
            !may_be_lost(timeline, rival, winner) &&
            (precedes(rival, winner) || !may_be_lost(timeline, winner, rival)))
            accuse("two adds both won", winner, rival, NULL);
}

void retention_check(const struct timeline *timeline, const struct operation *witness)
{
    bool took_lock = witness->action == ACTION_ADD && witness->result == RESULT_DONE;
    if (took_lock)
        check_lock(timeline, witness);
    else if (witness->result != RESULT_ABSENT || may_have_timed_out(witness) ||
             (setup.without_meta && witness->line[0] == 'm'))
        return;
    /* Whatever can have lost the last store can have lost those before it too. */
    for (size_t i = timeline->count; i-- > 0;) {
        const struct operation *store = timeline->operations[i];
        if (is_store(store) && store->result == RESULT_DONE && is_known_to(store, witness)) {
            if (!may_be_lost(timeline, store, witness))
                accuse("an item went missing for no reason", witness, store, NULL);
            return;
        }
    }
}
