/*
 *   ask a replica --- hit ----------------------------------------------------> answer
 *     |  | failure: ask the next
 *     | miss, or it has missed a write of the key
 *     v
 *   look at the other targets --- nobody has the item ------------------------> answer
 *     |  `-- another job waits for the key: ask whoever has it ---------------> answer
 *     v
 *   lock exclusively -> invalidate -> repair -> look -> ask whoever has it ---> answer
 */
#include "job/read.h"

#include "job/copylock.h"
#include "job/invalidate.h"
#include "job/repair.h"
#include "job/replicas.h"
#include "job/runner.h"

/* How often a read starts again: after finding the item nowhere, and after seeing it move on. */
enum { ROUNDS_UNSEEN = 1, ROUNDS_SEEN = 4 };

static struct target *choose_replica(struct job *job)
{
    struct target *best = NULL;
    FOR_EACH_TARGET (job)
        if (target->role == ROLE_REPLICA && target->up && !target->withheld &&
            (!best || replica_is_better(job->view->layout, job->pool, &job->command, target->node,
                                        best->node)))
            best = target;
    return best;
}

/* A server that is too old for the command is no more use to it than one that is down. */
static bool has_failed(struct target *target)
{
    target->up = target->call.outcome == OUTCOME_ANSWERED;
    return !target->up;
}

/*
 * Starts the read again, up to `most` times in all, if another proxy may have come between:
 * 1. this read misses at the new owner;
 * 2. that proxy moves the item there;
 * 3. this read misses at the previous owner.
 */
static void look_again_if_moving(struct job *job, unsigned most)
{
    if (job->may_copy && job->target_count > job->replica_count && !job->copylock.is_held &&
        job->handover->phase == HANDOVER_MOVING && job->rounds++ < most)
        job_then(job, repair_forget, read_begin);
}

static job_step ask_holder;

static void on_holder_answered(struct job *job)
{
    job_take_reply(job->chosen);
    if (has_failed(job->chosen)) {
        ask_holder(job);
    } else if (reply_is_miss(job->result.kind)) {
        /* Another proxy's write may have cleared all but the first replica. */
        job->chosen->has_item = false;
        if (job->may_copy && repair_holder(job))
            ask_holder(job);
        else
            look_again_if_moving(job, ROUNDS_SEEN);
    }
}

static void ask_holder(struct job *job)
{
    struct target *replica = choose_replica(job);
    bool has_item = replica && replica->has_item && target_is_usable(replica);
    job->chosen = has_item ? replica : repair_holder(job);
    if (job->chosen) {
        job_forward(job->chosen);
        job_then(job, on_holder_answered);
    } else {
        look_again_if_moving(job, ROUNDS_SEEN);
    }
}

/* A replica that has missed a write cannot vouch for a miss, if another has failed to answer. */
static bool no_replica_answered(const struct job *job)
{
    bool failed = false;
    FOR_EACH_TARGET (job) {
        if (target->role == ROLE_REPLICA && target->lacks_item)
            return false;
        failed |= target->role == ROLE_REPLICA && !target->up;
    }
    return failed || job->replica_count == 0;
}

static void on_looked(struct job *job)
{
    bool found = repair_holder(job) != NULL;
    /* Or all the readers of a hot key would take turns, each to find that it cannot be copied. */
    bool leaves_it = found && (job_is_awaited(job) || job->handover->is_switching);
    if (leaves_it && !(job->command.traits & TRAIT_VERSIONED))
        ask_holder(job);
    else if (found)
        job_then(job, copylock_release, job_lock_exclusively, invalidate_targets, repair_item,
                 repair_look, ask_holder);
    else if (no_replica_answered(job))
        job->result.outcome = job->failure;
    else
        look_again_if_moving(job, ROUNDS_UNSEEN);
}

/* A slow replica has what this one has, unless keys are on their way to this one. */
static void look_elsewhere(struct target *replica)
{
    struct job *job = replica->job;
    bool is_whole = server_has_known_boot(replica->server) && !replica->server->map.lacks_keys &&
                    !job->handover->progress;
    replica->lacks_item = true;
    FOR_EACH_TARGET (job)
        target->withheld |= target->role == ROLE_REPLICA && is_whole &&
                            replica_is_slow(job->pool, target->server, replica->server);
    job_then(job, repair_look, on_looked);
}

static void on_answered(struct job *job)
{
    struct target *replica = job->chosen;
    if (has_failed(replica)) {
        read_begin(job);
        return;
    }
    job_take_reply(replica);
    if (reply_is_miss(replica->call.kind))
        look_elsewhere(replica);
}

void read_begin(struct job *job)
{
    struct target *replica = job->chosen = choose_replica(job);
    if (replica && !replica->dirty) {
        job_forward(replica);
        job_then(job, on_answered);
    } else if (replica && replica->record.expires_by > 0 && !job_is_exclusive(job)) {
        /* It has missed only a touch, so its item may well stay. */
        job_then(job, job_lock_exclusively, invalidate_targets, read_begin);
    } else {
        job_then(job, repair_look, on_looked);
    }
}

void read_resume(struct job *job)
{
    FOR_EACH_TARGET (job) {
        if (target->server != job->tried.server)
            continue;
        if (job->tried.outcome != OUTCOME_ANSWERED) {
            target_note_failure(target, job->tried.outcome);
        } else if (target == choose_replica(job) && !target->dirty) {
            look_elsewhere(target);
            return;
        }
    }
    read_begin(job);
}
