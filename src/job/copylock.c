#include "job/copylock.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/param.h>
#include <xxhash.h>

#include "backend/link.h"
#include "backend/own.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/freelist.h"
#include "job/pause.h"

enum { LONGEST_SECONDS = 10 };

/* The lock on one server. */
struct hold {
    struct call call;
    struct command command;
    struct item_fields fields;
    struct target *target;
    uint64_t token; /* of our lock */
    bool active;
};

struct copylock_attempt {
    char key[32];
    char flags[32];
    struct block *nothing; /* its value */
    uint64_t give_up_at;
    uint64_t duration; /* that it surely lasts */
    uint64_t asked_at;
    bool has_lasted; /* surely, until the job let go of it */
    size_t count;
    struct hold holds[];
};

#define FOR_EACH_HOLD(job)                                   \
    for (struct hold *hold = (job)->copylock.attempt->holds; \
         hold < holds_end((job)->copylock.attempt); hold++)

static struct hold *holds_end(struct copylock_attempt *lock)
{
    return lock->holds + lock->count;
}

static size_t size_of(const struct job *job)
{
    return sizeof(struct copylock_attempt) + job->target_count * sizeof(struct hold);
}

static uint32_t new_owner(void)
{
    static _Thread_local uint32_t last;
    last = last ? last + 1 : 1 + randombytes_uniform(UINT32_MAX);
    return last;
}

static void prepare(struct job *job)
{
    /* A server's clock counts whole seconds, so the lock lasts at least `timeout`. */
    uint64_t seconds =
        MIN(1 + (job->pool->config->timeout + SECOND - 1) / SECOND, (uint64_t)LONGEST_SECONDS);
    job->copylock.was_tried = true;
    if (!job->copylock.owner)
        job->copylock.owner = new_owner();
    struct copylock_attempt *lock = job->copylock.attempt = freelist_take(size_of(job));
    *lock = (struct copylock_attempt){.nothing = block_copy("\r\n", 2),
                                      .give_up_at = clock_now() + (seconds + 1) * SECOND,
                                      .duration = (seconds - 1) * SECOND};
    /* Keys with the same hash share a lock, which can only make one of them wait. */
    snprintf(lock->key, sizeof lock->key, OWN_LOCK_PREFIX "%016" PRIx64,
             XXH3_64bits(job->command.key, job->command.key_length));
    snprintf(lock->flags, sizeof lock->flags, " c ME T%u F%" PRIu32, (unsigned)seconds,
             job->copylock.owner);
    FOR_EACH_TARGET (job)
        if (target->role != ROLE_LEFTOVER && target->up)
            lock->holds[lock->count++] = (struct hold){.target = target};
}

static bool may_have_expired(const struct copylock_attempt *lock)
{
    return clock_now() >= lock->asked_at + lock->duration;
}

bool copylock_still_permits(const struct job *job)
{
    clock_refresh();
    return pool_has_lease(job->pool) &&
           (job->copylock.is_held ? !may_have_expired(job->copylock.attempt) : !job->may_copy);
}

static void dispose(struct job *job)
{
    block_release(&job->copylock.attempt->nothing);
    freelist_give(job->copylock.attempt, size_of(job));
    job->copylock.attempt = NULL;
}

static void on_answered(struct call *call)
{
    struct target *target = CONTAINER_OF(call, struct hold, call)->target;
    block_release(&call->reply);
    if (call->outcome != OUTCOME_ANSWERED && call->outcome != OUTCOME_TOO_OLD) {
        target_note_failure(target, call->outcome);
        target->job->copylock.may_have_orphan = true;
    }
    job_continue(target->job);
}

/* No trait says that it reads or writes, since no record applies to a lock. */
static void ask(struct hold *hold, enum verb verb, const char *flags, uint16_t traits)
{
    struct job *job = hold->target->job;
    struct copylock_attempt *lock = job->copylock.attempt;
    hold->command = command_make(verb, lock->key, strlen(lock->key), flags);
    hold->command.traits = TRAIT_OWN | TRAIT_META | traits;
    hold->command.number = hold->token;
    hold->call = (struct call){.command = &hold->command,
                               .value = verb == VERB_MS ? lock->nothing : NULL,
                               .done = on_answered,
                               .fields = &hold->fields,
                               .timeout = (uint32_t)job->pool->config->timeout,
                               .position = job->position};
    job_wait(job);
    link_send(hold->target->server, &hold->call);
}

static bool replied(const struct hold *hold, enum reply_kind kind)
{
    return hold->call.command && hold->call.outcome == OUTCOME_ANSWERED && hold->call.kind == kind;
}

void copylock_check_behind(const struct target *target)
{
    if (!target->job->copylock.is_held)
        return;
    FOR_EACH_HOLD (target->job)
        if (hold->active && hold->target == target)
            ask(hold, VERB_MG, " c", 0);
}

bool copylock_ended_after_check(const struct target *target)
{
    const struct job *job = target->job;
    if (!job->copylock.is_held || !may_have_expired(job->copylock.attempt))
        return false;
    FOR_EACH_HOLD (job)
        if (hold->target == target && hold->command.verb == VERB_MG)
            return replied(hold, REPLY_HD) && hold->token && hold->fields.cas == hold->token;
    return false;
}

static void let_go(struct job *job)
{
    FOR_EACH_HOLD (job)
        if (hold->active && hold->target->up)
            ask(hold, VERB_MD, "", hold->token ? TRAIT_COMPARES : 0);
}

static bool may_wait(const struct job *job)
{
    return !job->expired && clock_now() < job->copylock.attempt->give_up_at;
}

static void ask_first(struct job *job)
{
    struct copylock_attempt *lock = job->copylock.attempt;
    lock->asked_at = clock_now();
    FOR_EACH_HOLD (job) {
        hold->call.command = NULL;
        if (hold == lock->holds && hold->target->up)
            ask(hold, VERB_MS, lock->flags, TRAIT_VALUE);
    }
}

static void ask_others(struct job *job)
{
    struct copylock_attempt *lock = job->copylock.attempt;
    FOR_EACH_HOLD (job)
        if (hold != lock->holds && hold->target->up && !replied(lock->holds, REPLY_NS))
            ask(hold, VERB_MS, lock->flags, TRAIT_VALUE);
}

static void ask_all(struct job *job)
{
    ask_first(job);
    ask_others(job);
}

/* Returns whether another proxy has it. */
static bool note_answers(struct job *job)
{
    bool taken = false;
    bool contended = false;
    bool is_too_old = false;
    FOR_EACH_HOLD (job) {
        hold->active = replied(hold, REPLY_HD);
        hold->token = hold->fields.cas;
        taken |= hold->active;
        contended |= replied(hold, REPLY_NS);
        is_too_old |= hold->call.command && hold->call.outcome == OUTCOME_TOO_OLD;
    }
    job->copylock.is_held = taken && !contended;
    /* Servers that are too old for the lock are too old for copies, but still take `set`. */
    if (!taken && !contended && is_too_old)
        job->may_copy = false;
    if (!job->copylock.is_held)
        let_go(job);
    return contended;
}

static void on_tried(struct job *job)
{
    note_answers(job);
    if (!job->copylock.is_held)
        job_then(job, dispose);
}

void copylock_try(struct job *job)
{
    prepare(job);
    job_then(job, ask_all, on_tried);
}

static void remove_orphans(struct job *job)
{
    FOR_EACH_HOLD (job) {
        if (hold->command.verb != VERB_MG || !replied(hold, REPLY_HD) ||
            hold->fields.client_flags != job->copylock.owner)
            continue;
        hold->token = hold->fields.cas;
        ask(hold, VERB_MD, "", hold->token ? TRAIT_COMPARES : 0);
    }
}

/* A request that has timed out may have run since. Waiting for its lock would cost the deadline. */
static void find_orphans(struct job *job)
{
    FOR_EACH_HOLD (job)
        if (job->copylock.may_have_orphan && replied(hold, REPLY_NS))
            ask(hold, VERB_MG, " f c", 0);
    job_then(job, remove_orphans);
}

/* Two proxies that each took one server's lock must not try again in step. */
static void back_off(struct job *job)
{
    pause_job(job);
    if (clock_now() % 2 == 0)
        job_then(job, pause_job);
}

static job_step on_asked;

/*
 * Those who wait do so at the first server, or they would keep taking one server's lock each. They
 * leave out one that has begun to fail, or each in turn would keep the lock for a time-out.
 */
static void ask_again(struct job *job)
{
    FOR_EACH_HOLD (job) {
        struct target *target = hold->target;
        bool is_only_replica = target->role == ROLE_REPLICA && job->replica_count == 1;
        if (target->up && target->server->failures > 0 && !is_only_replica)
            target_note_failure(target, OUTCOME_TIMEOUT);
    }
    ask_first(job);
    job_then(job, ask_others, on_asked);
}

static void on_asked(struct job *job)
{
    if (note_answers(job) && may_wait(job))
        job_then(job, find_orphans, back_off, ask_again);
    else if (!job->copylock.is_held)
        job_then(job, dispose);
}

void copylock_take(struct job *job)
{
    prepare(job);
    job_then(job, ask_all, on_asked);
}

static void on_released(struct job *job)
{
    /* If its server has died, the other replicas have the only copies, which must not go. */
    FOR_EACH_HOLD (job)
        job->copylock.was_lost |=
            hold->active &&
            !(hold->target->up ? replied(hold, REPLY_HD) : job->copylock.attempt->has_lasted);
    job->copylock.is_held = false;
    dispose(job);
}

void copylock_release(struct job *job)
{
    if (!job->copylock.is_held)
        return;
    job->copylock.attempt->has_lasted = !may_have_expired(job->copylock.attempt);
    job_then(job, let_go, on_released);
}
