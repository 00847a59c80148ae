#include "client/unwritten.h"

#include <xxhash.h>

#include "base/clock.h"
#include "base/log.h"
#include "route/answer.h"

/*
 * A write that fails at its deadline still waits for its record, unless the disk takes this long.
 */
#define DISK_PATIENCE (250 * MILLISECOND)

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

static bool is_disk_hung(uint64_t written)
{
    static _Thread_local uint64_t awaited, awaited_since;
    if (awaited != written + 1) {
        awaited = written + 1;
        awaited_since = clock_now();
    }
    return clock_now() >= awaited_since + DISK_PATIENCE;
}

/* A request has no deadline if it was never routed, or has been given up on here. */
static bool awaits_journal(const struct request *request, uint64_t written)
{
    const struct command *command = &request->command;
    return command->traits & TRAIT_WRITES && request->call.deadline &&
           ((last_of_all > written && may_have_missed_a_server(request)) ||
            *slot_of(command_key(command)) > written);
}

/* Replies leave together, so the writes behind an overdue one fail with it. */
bool unwritten_concerns(const struct sequence *sequence)
{
    uint64_t written = unwritten.written;
    bool gives_up = false;
    for (struct request *request = sequence->head; request && request->finished;
         request = request->next) {
        if (!awaits_journal(request, written))
            continue;
        gives_up |= is_disk_hung(written) && clock_now() >= request->call.deadline;
        if (!gives_up)
            return true;
        request->call.deadline = 0;
        /* It has changed nothing, whereas an error would say that the value is hidden. */
        if (request->call.kind == REPLY_EXISTS || request->call.kind == REPLY_EX)
            continue;
        log_limited("state_dir does not answer, so writes that need a record fail");
        request_overrule(request, "SERVER_ERROR state_dir timed out\r\n");
    }
    return false;
}
