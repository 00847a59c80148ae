#include "history.h"

#include <assert.h>
#include <stdio.h>

#include "arena.h"
#include "globals.h"
#include "random.h"
#include "scheduler.h"

WORLD struct history history;

void history_start(void)
{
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
                                    .homes = key ? key->homes : 0,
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
        count += rival->key == operation->key && rival->process != operation->process &&
                 rival->sent <= operation->answered && rival->answered >= operation->sent;
    }
    return count;
}

void history_add_fault(unsigned servers, uint64_t duration, bool reuses_tokens)
{
    assert(history.fault_count < UPHEAVALS_MAX);
    history.faults[history.fault_count++] = (struct fault){.servers = servers,
                                                           .from = now(),
                                                           .until = now() + duration,
                                                           .reuses_tokens = reuses_tokens};
}

static bool spares(const struct fault *fault, const struct operation *operation)
{
    return operation && operation->key && fault->spared_keys & operation->key->bit &&
           fault->spared_processes >> operation->process & 1;
}

bool history_has_fault(unsigned servers, uint64_t from, uint64_t until)
{
    return history_troubles(NULL, servers, from, until);
}

bool history_troubles(const struct operation *operation, unsigned servers, uint64_t from,
                      uint64_t until)
{
    for (size_t i = 0; i < history.fault_count; i++) {
        const struct fault *fault = &history.faults[i];
        if (fault->servers & servers && fault->from <= until && fault->until >= from &&
            !spares(fault, operation))
            return true;
    }
    return false;
}
