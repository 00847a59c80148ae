/*
 *   invalidate   delete the key wherever a write of it was missed
 *   repair       bring the item to the replicas, and clear the previous owners
 *                (not for `set`, which ignores what was there)
 *   decide       the first usable replica runs the command, or else whoever has an item that cannot
 *                be copied; its reply is the client's
 *                (a `set` goes to the other replicas at the same time)
 *   replicate    the other replicas run it too, or get a copy of the result, or lose their item;
 *                previous owners lose theirs; whoever cannot be reached gets a record
 *   confirm      see confirm.h
 *
 * Only then is the client answered. All of it lies within the copy lock: see copylock.h.
 */
#include "job/write.h"

#include "job/confirm.h"
#include "job/copylock.h"
#include "job/invalidate.h"
#include "job/item.h"
#include "job/pause.h"
#include "job/repair.h"
#include "job/runner.h"

/* More than the failures that take a server down. */
enum { ROUNDS_MAX = 5 };

static bool has_trait(const struct job *job, unsigned traits)
{
    return job->command.traits & traits;
}

static bool is_follower(const struct target *target)
{
    return target->role == ROLE_REPLICA && target != target->job->chosen;
}

static void clear(struct target *target)
{
    if (target->up)
        job_ask(target, VERB_MD, "");
    else
        job_record_stale(target);
}

/* What was fetched before a flush must not outlive it. */
static bool has_outdated_item(const struct job *job)
{
    return job->item.value && item_may_be_flushed(job);
}

static void on_replicated(struct job *job)
{
    bool outdated = has_outdated_item(job);
    FOR_EACH_TARGET (job) {
        bool replied = target->answered && target->up;
        if (replied && job->item.value && is_follower(target))
            item_note_stored(target);
        bool is_too_old = target->call.outcome == OUTCOME_TOO_OLD;
        if (replied && !is_too_old && reply_is_error(target->call.kind))
            job_record_stale(target);
        else if (replied && (is_too_old || (outdated && is_follower(target))))
            clear(target);
    }
    if (job->item.value)
        job_then(job, item_trim_copies);
}

static bool found_nothing(enum reply_kind kind)
{
    return reply_is_miss(kind) || kind == REPLY_NOT_FOUND;
}

/* A touch that found nothing must not give new life to a copy that has yet to expire. */
static bool can_be_replayed(const struct job *job)
{
    const struct call *call = &job->chosen->call;
    return call_succeeded(call) && has_trait(job, TRAIT_REPEATABLE) && !found_nothing(call->kind);
}

static bool may_replicate(const struct job *job)
{
    return copylock_still_permits(job) && !target_has_left(job->chosen);
}

static void replicate(struct job *job)
{
    bool may_copy = may_replicate(job) && !has_outdated_item(job);
    FOR_EACH_TARGET (job) {
        if (target->has_stored && is_follower(target) && target_is_usable(target) &&
            can_be_replayed(job))
            continue;
        bool follows = is_follower(target) && target_is_usable(target) && may_copy;
        job->write.has_cleared_replica |=
            is_follower(target) && target_is_usable(target) && !follows;
        if (follows && job->item.value)
            item_set(target);
        else if (follows && can_be_replayed(job))
            job_forward(target);
        else if (target != job->chosen)
            clear(target);
    }
    job_then(job, on_replicated);
}

/* A result that was lost with the decider can be told neither to the others nor to the client. */
static void check_decider(struct job *job)
{
    if (!job->chosen->up) {
        job->result.outcome = job->failure;
        job_finish(job);
    }
}

/* An `add` that found the item, or failed, must not disturb it. Nor must a refused command or
 * token. */
static bool changed_nothing(const struct job *job)
{
    const struct target *decider = job->chosen;
    const struct call *call = &decider->call;
    if (call->kind == REPLY_EXISTS || call->kind == REPLY_EX ||
        (has_trait(job, TRAIT_NEWER) && call->kind == REPLY_CLIENT_ERROR))
        return true;
    return has_trait(job, TRAIT_ONLY_CREATES) &&
           (!call_succeeded(call) || call->kind == REPLY_NS || call->kind == REPLY_NOT_STORED ||
            (job->command.verb == VERB_MG && decider->has_item));
}

/*
 * Another holder of the lock may have copied what this write has replaced, even to the decider, if
 * that was flushed. So a `set` runs there again. An item that was edited may be a counter or a
 * lock, and has to stay.
 */
static void clear_again(struct job *job)
{
    bool may_store = job->write.decider && job->result.outcome == OUTCOME_ANSWERED &&
                     !job->expired && !target_has_left(job->chosen);
    job->write.has_cleared_replica = true;
    FOR_EACH_TARGET (job) {
        if (target == job->chosen && target->up && has_trait(job, TRAIT_OVERWRITES) && may_store)
            job_forward(target);
        else if (target != job->chosen || has_trait(job, TRAIT_DELETES | TRAIT_OVERWRITES))
            clear(target);
    }
    job_then(job, on_replicated);
}

/* Confirming first waits for the lease, without which nothing may be stored. */
static void clear_again_if_lost(struct job *job)
{
    if (job->copylock.was_lost)
        job_then(job, copylock_take, confirm_write, clear_again, confirm_write, copylock_release);
}

/* Reads go to one replica, so they would not notice that another lacks the item. */
static void refill_cleared(struct job *job)
{
    if (job->write.has_cleared_replica && job->result.outcome == OUTCOME_ANSWERED &&
        job->replica_count > 1 && !has_trait(job, TRAIT_DELETES) &&
        !found_nothing(job->result.kind) && !job->expired) {
        job->copylock.was_tried = false;
        job_then(job, repair_forget, repair_item);
    }
}

static void outlast_other_copiers(struct job *job)
{
    if (job->result.outcome != OUTCOME_ANSWERED)
        return;
    job->copylock.was_lost |= !job->copylock.is_held;
    job_then(job, copylock_release, clear_again_if_lost, refill_cleared);
}

/* A write that has failed goes on record at every target when its job ends. */
static void conclude(struct job *job)
{
    struct target *decider = job->chosen;
    item_drop(job);
    if (job->result.outcome != OUTCOME_ANSWERED || changed_nothing(job))
        return;
    if (call_succeeded(&decider->call))
        job->write.decider = decider->server;

    bool followed = false;
    FOR_EACH_TARGET (job)
        followed |= is_follower(target) && target_is_usable(target) && copylock_permits(job);
    if (job->may_copy)
        job_then(job, outlast_other_copiers);
    job_then(job, replicate, confirm_write);
    if (followed && !has_trait(job, TRAIT_REPEATABLE)) {
        job_then(job, check_decider);
        item_fetch(decider);
    }
}

/* A replica that cannot be invalidated yet may still take a command that ignores what it holds. */
static struct target *choose_decider(const struct job *job)
{
    struct target *fallback = NULL;
    FOR_EACH_TARGET (job) {
        if (target->role != ROLE_REPLICA || !target->up || target->withheld)
            continue;
        /* An item that cannot be copied is worked on where it is. A flush may yet be refused. */
        if (target_is_usable(target) && target->lacks_item && repair_holder(job) &&
            (job->item.is_uncopyable || job->item.is_refused || item_may_be_flushed(job)))
            return repair_holder(job);
        if (target_is_usable(target))
            return target;
        if (!fallback && has_trait(job, TRAIT_OVERWRITES | TRAIT_DELETES))
            fallback = target;
    }
    return fallback;
}

static job_step prepare, decide;

/*
 * Whether a holder has failed that may yet answer, or go out. It may have the only item. And other
 * proxies may still let it decide, and copy the outcome over what the next replica has taken.
 */
static bool holder_has_failed(const struct job *job)
{
    FOR_EACH_TARGET (job)
        if (target->has_failed && !target->server->map.reached_by_others)
            return true;
    return false;
}

/*
 * The targets are found anew, so it first waits for them and the lease. A command must not take its
 * item for absent because a move was held up: that would lose a counter, or free a lock.
 */
static void start_again_if_hindered(struct job *job)
{
    const struct target *decider = choose_decider(job);
    if (!decider)
        return;
    bool is_unmoved = target_is_usable(decider) && !decider->has_item && repair_is_unfinished(job);
    bool is_hindered = is_unmoved || holder_has_failed(job) || !pool_has_lease(job->pool);
    if (is_hindered && job->rounds++ < ROUNDS_MAX)
        job_then(job, copylock_release, pause_job, job_lock_exclusively, prepare);
}

static void on_decided(struct job *job)
{
    struct target *decider = job->chosen;
    FOR_EACH_TARGET (job)
        target->has_stored = target->answered && call_succeeded(&target->call);
    if (decider->up || (!has_trait(job, TRAIT_REPEATABLE) && decider->call.sent)) {
        job_take_reply(decider);
        return;
    }
    job_then(job, decide);
    start_again_if_hindered(job);
}

static void decide(struct job *job)
{
    job->chosen = job->expired ? NULL : choose_decider(job);
    if (!job->chosen) {
        job->result.outcome = job->failure;
        return;
    }
    /* A decider that is too old for a flag, or for the lock, may refuse what the others take. */
    bool goes_to_all = has_trait(job, TRAIT_OVERWRITES) && !has_trait(job, TRAIT_NEWER) &&
                       job->copylock.is_held && may_replicate(job);
    FOR_EACH_TARGET (job)
        if (target == job->chosen ||
            (goes_to_all && is_follower(target) && target_is_usable(target)))
            job_forward(target);
    job_then(job, on_decided);
}

static void prepare(struct job *job)
{
    job->write.routed_by = job->pool;
    job->copylock.was_lost = false;
    item_drop(job);
    if (has_trait(job, TRAIT_OVERWRITES))
        job_then(job, invalidate_targets, start_again_if_hindered);
    else
        job_then(job, invalidate_targets, repair_item, start_again_if_hindered);
    if (job->may_copy)
        job_then(job, copylock_take);
}

void write_begin(struct job *job)
{
    job_then(job, prepare, decide, conclude);
}
