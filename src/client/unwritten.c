#include "client/unwritten.h"

#include <xxhash.h>

enum { SLOTS = 1 << 14 };

struct unwritten unwritten;

/* The numbers of the last changes. Keys that share a slot wait for each other. */
static _Atomic uint64_t last_of_all;
static _Atomic uint64_t last_of_key[SLOTS];

static _Atomic uint64_t *slot_of(struct span key)
{
    return &last_of_key[XXH3_64bits(key.start, key.length) % SLOTS];
}

void unwritten_note(struct span key)
{
    *(key.length ? slot_of(key) : &last_of_all) = ++unwritten.noted;
}

/* A write that its only holder has taken needs no record, so it does not rely on a lost one. */
static bool may_have_missed_a_server(const struct request *request)
{
    return request->is_multistep || !request->pool || !call_succeeded(&request->call);
}

bool unwritten_concerns(const struct sequence *sequence)
{
    uint64_t written = unwritten.written;
    for (const struct request *request = sequence->head; request && request->finished;
         request = request->next) {
        const struct command *command = &request->command;
        if (command->traits & TRAIT_WRITES &&
            ((last_of_all > written && may_have_missed_a_server(request)) ||
             *slot_of((struct span){command->key, command->key_length}) > written))
            return true;
    }
    return false;
}
