/*
 * A move from a previous owner, or a repair from another replica:
 *
 *           source                      replica that lacks the item
 *   look    me KEY                      me KEY
 *   fetch   mg KEY v f t c k
 *   copy                                ms KEY ME          an add, so a newer value stays
 *                                       mg LOCK c          whether it has landed in time
 *   trim                                mg KEY T<seconds>  if copying was slow
 *   verify  md KEY C<token>                                a replica is only asked: mg KEY c
 *   undo                                md KEY C<token>    if the source has changed, or the lease
 *                                                          has ended
 *
 * The key's lock keeps this proxy's writes out, and the copy lock those of others. Verifying is for
 * flushes, and for a copy lock that has been lost:
 * 1. the item is fetched;
 * 2. another proxy deletes it at both servers, or a flush empties them;
 * 3. the copy lands, and would bring it back.
 */
#include "job/repair.h"

#include <sys/param.h>

#include "job/copylock.h"
#include "job/item.h"

static bool is_readable(const struct target *target)
{
    const struct job *job = target->job;
    if (!target_is_usable(target) || target->role == ROLE_LEFTOVER)
        return false;
    /* Nothing moves to a stand-in, where it could live only briefly. */
    return target->role == ROLE_REPLICA ||
           (!job->stand_in.is_used && job->handover->phase == HANDOVER_MOVING);
}

static void on_looked(struct job *job)
{
    FOR_EACH_TARGET (job) {
        if (!target->answered || !call_succeeded(&target->call))
            continue;
        target->lacks_item = reply_is_miss(target->call.kind);
        target->has_item = !target->lacks_item;
        job->item.size = MAX(job->item.size, target->fields.size);
        target->withheld |= ledger_withholds(target->server->ledger);
    }
}

void repair_look(struct job *job)
{
    /* Unlike `mg`, `me` leaves the item exactly as it was. */
    FOR_EACH_TARGET (job)
        if (is_readable(target) && !target->has_item && !target->lacks_item)
            job_ask(target, VERB_ME, "");
    job_then(job, on_looked);
}

struct target *repair_holder(const struct job *job)
{
    FOR_EACH_TARGET (job)
        if (target->has_item && target_is_usable(target))
            return target;
    return NULL;
}

static bool wants_copy(const struct target *target)
{
    return target->role == ROLE_REPLICA && target_is_usable(target) && target->lacks_item;
}

static void count_copy(struct job *job)
{
    if (job->item.source->role == ROLE_REPLICA) {
        count_one(COUNTER_REPLICA_REPAIRS);
    } else {
        count_one(COUNTER_HANDOVER_MOVED);
        job->handover->progress->keys_moved++;
    }
}

/* If this job has stalled since its copy landed, a sweep may have deleted the source's item. */
static bool may_be_only_copy(const struct target *target)
{
    const struct target *source = target->job->item.source;
    bool is_gone =
        !source->up || target_replied(source, REPLY_NF) || target_replied(source, REPLY_EN);
    return source->role != ROLE_REPLICA && is_gone && copylock_ended_after_check(target) &&
           !item_may_be_flushed(target->job);
}

static void on_verified(struct job *job)
{
    struct target *source = job->item.source;
    /* A source that has not answered may have deleted its item, so the copy may be the only one. */
    bool is_in_time = !job->repair.is_held_up;
    bool is_the_same = is_in_time && target_replied(source, REPLY_HD) &&
                       (source->role != ROLE_REPLICA || source->fields.cas == job->item.fields.cas);
    bool unchanged = (is_the_same || (is_in_time && !source->up && job->copylock.is_held)) &&
                     !item_may_be_flushed(job);
    job->repair.is_under_way = false;
    /* Under another token it has an item still. memcached's slab mover renews tokens too. */
    if (source->role != ROLE_REPLICA || !unchanged)
        source->has_item =
            !is_the_same && (target_replied(source, REPLY_HD) || target_replied(source, REPLY_EX));
    if (unchanged)
        count_copy(job);
    FOR_EACH_TARGET (job) {
        if (!unchanged && target->has_copy && !may_be_only_copy(target)) {
            job_delete_version(target, target->copy_cas, "");
            target->has_item = false;
        }
        target->has_copy = false;
    }
}

static void verify(struct job *job)
{
    bool copied = false;
    FOR_EACH_TARGET (job)
        copied |= target->has_copy && target->up;
    job->repair.is_under_way = copied;
    if (!copied)
        return;
    /* After the lease, writes may have stopped going to the source before the copy landed. */
    job->repair.is_held_up = !pool_has_lease(job->pool);
    if (job->item.source->role == ROLE_REPLICA || job->repair.is_held_up)
        job_ask(job->item.source, VERB_MG, " c");
    else
        job_delete_version(job->item.source, job->item.fields.cas, "");
    job_then(job, on_verified);
}

static void on_copied(struct job *job)
{
    FOR_EACH_TARGET (job) {
        if (!target->answered)
            continue;
        item_note_stored(target);
        if (target->has_copy || target_replied(target, REPLY_NS)) {
            target->has_item = true;
            target->lacks_item = false;
        }
        if (target->has_copy && !target->up) /* it can be neither verified nor undone */
            job_record_stale(target);
    }
}

static void copy(struct job *job)
{
    /* The lease first, since the servers' presence is set before it. */
    job->repair.is_held_up =
        job->item.value && (!copylock_still_permits(job) || item_may_be_flushed(job) ||
                            target_has_left(job->item.source));
    if (!job->item.value || job->repair.is_held_up)
        return;
    job->repair.is_under_way = true;
    FOR_EACH_TARGET (job) {
        if (!wants_copy(target))
            continue;
        item_add(target);
        if (job->item.source->role != ROLE_REPLICA)
            copylock_check_behind(target);
    }
    job_then(job, on_copied, item_trim_copies, verify);
}

void repair_forget(struct job *job)
{
    FOR_EACH_TARGET (job)
        target->has_item = target->lacks_item = false;
}

bool repair_is_unfinished(const struct job *job)
{
    FOR_EACH_TARGET (job)
        if (target->has_item && is_readable(target))
            return !job->item.is_refused && !job->item.is_uncopyable;
    return false;
}

static void fetch(struct job *job)
{
    bool wanted = false;
    FOR_EACH_TARGET (job)
        wanted |= wants_copy(target);
    struct target *holder = repair_holder(job);
    if (!wanted || !holder)
        return;
    if (copylock_permits(job)) {
        job_then(job, copy);
        item_fetch(holder);
    } else if (!job->copylock.was_tried) {
        /*
         * A token has to come from the replica that will judge it, so that read cannot do without.
         */
        job_then(job, job->command.traits & TRAIT_VERSIONED ? copylock_take : copylock_try,
                 repair_forget, repair_item);
    } else {
        job->repair.is_held_up = true;
    }
}

void repair_item(struct job *job)
{
    size_t readable = 0;
    FOR_EACH_TARGET (job)
        readable += is_readable(target);
    if (readable > 1)
        job_then(job, repair_look, fetch);
}
