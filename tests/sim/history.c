#include "history.h"

#include <assert.h>
#include <stdio.h>
#include <sys/param.h>

#include "arena.h"
#include "globals.h"
#include "random.h"
#include "scheduler.h"
#include "setup.h"

/* Restored records stay this long, for the writes that may still be on their way. */
#define GRACE (5 * SECOND)

WORLD struct annals history;

void history_start(void)
{
    history.promise_ends = NEVER;
    for (unsigned i = 0; i < KEYS_MAX; i++) {
        struct key *key = &history.keys[i];
        key->bit = 1U << i;
        key->is_counter = one_in(3);
        char pool = one_in(3) ? 'b' : 'a';
        snprintf(key->name, sizeof key->name, "%c:%c%02u", pool, 'c' + i, random_below(100));
    }
}

struct operation *history_add_operation(unsigned connection, struct key *key, enum action action)
{
    assert(history.operation_count < OPERATIONS_MAX);
    struct operation *operation = arena_take(sizeof *operation);
    *operation = (struct operation){.id = (unsigned)history.operation_count,
                                    .connection = connection,
                                    .key = key,
                                    .meets_outage = history.outage_count > 0,
                                    .servers = history.servers,
                                    .action = action,
                                    .sent = now(),
                                    .answered = NEVER};
    return history.operations[history.operation_count++] = operation;
}

unsigned history_count_rivals(const struct operation *operation)
{
    unsigned count = 0;
    for (size_t i = 0; i < history.operation_count; i++) {
        const struct operation *rival = history.operations[i];
        count += rival->key == operation->key && rival->connection != operation->connection &&
                 rival->sent <= operation->answered && rival->answered >= operation->sent;
    }
    return count;
}

/* To notice that a server is well again, and to take the steps that bring it back in. */
static uint64_t recovery_time(void)
{
    return 1500 * MILLISECOND + 2 * setup.timeout + 8 * setup.lease;
}

uint64_t history_claim_time(void)
{
    return 5 * setup.lease / 2;
}

/* Recovery from earlier faults may have to begin again. */
static void prolong(uint64_t until)
{
    FOR_EACH_FAULT (fault)
        if (fault->kind <= FAULT_PARTITION && fault->until >= now())
            fault->until = MAX(fault->until, until);
}

static struct fault *add(enum fault_kind kind, unsigned servers, unsigned processes,
                         uint64_t duration)
{
    assert(history.fault_count < UPHEAVALS_MAX);
    struct fault *fault = &history.faults[history.fault_count++];
    *fault = (struct fault){kind, servers, processes, now(), .ends = now() + duration};
    fault->until = fault->ends + (kind == FAULT_DELAY ? 0 : recovery_time());
    fault->reached = fault->ends + (kind <= FAULT_PARTITION ? PROBE_TIME : 0);
    history.unreached |= servers;
    if (kind != FAULT_DELAY)
        prolong(fault->until);
    return fault;
}

void history_add_fault(unsigned servers, uint64_t duration, enum harm harm)
{
    add(FAULT_SERVER, servers, ~0U, duration)->harm = harm;
}

void history_add_partition(unsigned processes, unsigned server, uint64_t duration)
{
    add(FAULT_PARTITION, 1U << server, processes, duration);
}

void history_add_freeze(unsigned process, uint64_t duration)
{
    add(FAULT_FREEZE, ~0U, 1U << process, duration);
}

void history_add_delay(unsigned processes, uint64_t duration)
{
    add(FAULT_DELAY, ~0U, processes, duration);
}

/* No proxy has to get over it. */
void history_add_thinning(void)
{
    struct fault *fault = add(FAULT_SERVER, ~0U, ~0U, 0);
    fault->harm = HARM_ITEMS;
    fault->until = fault->reached = now();
}

void history_add_eviction(unsigned servers)
{
    add(FAULT_EVICTION, servers, ~0U, 0);
}

void history_note_reached(unsigned process, unsigned server)
{
    unsigned bit = 1U << server;
    if (!(history.unreached & bit))
        return;
    history.unreached &= ~bit;
    FOR_EACH_FAULT (fault) {
        if (!(fault->servers & bit) || fault->reached <= now())
            continue;
        if (now() >= fault->ends && fault->processes >> process & 1)
            fault->reached = now();
        else
            history.unreached |= bit;
    }
}

void history_add_overflow(uint64_t from, uint64_t until)
{
    FOR_EACH_FAULT (fault) {
        if (fault->kind == FAULT_SERVER && fault->servers == ~0U && fault->from <= from &&
            fault->until >= from) {
            fault->until = MAX(fault->until, until + recovery_time());
            return;
        }
    }
    assert(history.fault_count < UPHEAVALS_MAX);
    history.faults[history.fault_count++] = (struct fault){FAULT_SERVER,
                                                           ~0U,
                                                           ~0U,
                                                           from,
                                                           .ends = until,
                                                           .until = until + recovery_time(),
                                                           .reached = until,
                                                           .harm = HARM_ITEMS};
}

void history_begin_life(unsigned process)
{
    assert(history.life_count < UPHEAVALS_MAX);
    history.lives[history.life_count++] = (struct life){process, now(), NEVER, NEVER};
    if (setup.has_state_dir && now() > RUN_START)
        history_add_delay(1U << process, GRACE + setup.lease);
    uint64_t all_well = now();
    FOR_EACH_FAULT (fault)
        all_well = fault->kind <= FAULT_PARTITION ? MAX(all_well, fault->ends) : all_well;
    prolong(recovery_time() + (setup.has_state_dir ? all_well + GRACE : now()));
}

void history_end_life(unsigned process)
{
    history_life_of(process)->until = now();
    prolong(now() + recovery_time());
}

struct life *history_life_of(unsigned process)
{
    struct life *life = &history.lives[history.life_count - 1];
    while (life->process != process)
        life--;
    return life;
}

bool history_has_fault(unsigned servers, uint64_t from, uint64_t until)
{
    FOR_EACH_FAULT (fault)
        if (fault->kind <= FAULT_PARTITION && fault->servers & servers && fault->from <= until &&
            fault->until >= from)
            return true;
    return false;
}

/* A proxy that is frozen may hold a copy lock, so the others feel that too. */
bool history_has_delay(unsigned processes, uint64_t from, uint64_t until)
{
    FOR_EACH_FAULT (fault)
        if ((fault->kind == FAULT_FREEZE || fault->kind == FAULT_EVICTION ||
             (fault->kind == FAULT_DELAY && fault->processes & processes)) &&
            fault->from <= until && fault->until >= from)
            return true;
    return false;
}
