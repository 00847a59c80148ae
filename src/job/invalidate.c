#include "job/invalidate.h"

#include <time.h>

#include "job/copylock.h"

/* The proxy's clock and the server's each count whole seconds. */
enum { ROUNDING_SECONDS = 1 };

static bool is_due(const struct target *target)
{
    return target->dirty && target->up && invalidate_is_possible(target->server);
}

static void forget_record(struct target *target)
{
    const struct command *command = target_command(target);
    struct missed *missed = &target->server->ledger->missed;
    missed_remove(missed, command->key, command->key_length, target->record.stamp);
    target->dirty = missed_find(missed, command->key, command->key_length, &target->record);
}

static void ask_lifetimes(struct job *job)
{
    FOR_EACH_TARGET (job)
        if (is_due(target) && target->record.expires_by > 0)
            job_ask(target, VERB_MG, " t u");
}

/* Whether the touches that the target missed would not have shortened its item's life. */
static bool expires_in_time(const struct target *target)
{
    const struct item_fields *item = &target->fields;
    return target_replied(target, REPLY_HD) && !item->marked && item->lifetime >= 0 &&
           time(NULL) + item->lifetime <= (time_t)target->record.expires_by + ROUNDING_SECONDS;
}

static void delete_stale(struct job *job)
{
    FOR_EACH_TARGET (job) {
        if (expires_in_time(target))
            forget_record(target);
        else if (is_due(target))
            job_ask(target, VERB_MD, "");
    }
}

/* A replica keeps what is copied from it, and a move leaves nothing. */
static bool may_have_been_copied(const struct target *target)
{
    if (target->role == ROLE_REPLICA)
        return target_replied(target, REPLY_HD) || target_replied(target, REPLY_DELETED);
    return target->role == ROLE_PREVIOUS_OWNER && target->answered && call_succeeded(&target->call);
}

/*
 * Whether the target has just been cleared of an item that other proxies still used:
 * 1. one proxy alone cannot reach it, and its write fails after the second replica has taken it;
 * 2. another proxy appends to the old value here, and copies the result over the new one.
 * Or that write fails altogether, and another proxy moves the old value to a new owner.
 */
static bool may_have_spread(const struct target *target)
{
    return target->job->may_copy && target->dirty && !target->withheld &&
           target->record.origin != MISSED_COPY && target->record.expires_by == 0 &&
           may_have_been_copied(target);
}

static void delete_copies(struct job *job)
{
    FOR_EACH_TARGET (job) {
        if (target->role != ROLE_REPLICA || target->dirty)
            continue;
        target->has_item = target->lacks_item = false;
        if (target->up)
            job_ask(target, VERB_MD, "");
        else
            job_record_stale(target);
    }
}

static void on_deleted(struct job *job)
{
    bool has_spread = false;
    FOR_EACH_TARGET (job)
        has_spread |= may_have_spread(target);
    if (has_spread)
        job_then(job, delete_copies);
    if (has_spread && !job->has_copylock)
        job_then(job, copylock_take);
    FOR_EACH_TARGET (job) {
        if (target->answered && call_succeeded(&target->call)) {
            count_by(COUNTER_MISSED_CLEANED, target->dirty);
            if (target->dirty)
                forget_record(target);
            target->lacks_item = true;
        }
    }
}

void invalidate_targets(struct job *job)
{
    FOR_EACH_TARGET (job) {
        if (is_due(target)) {
            job_then(job, ask_lifetimes, delete_stale, on_deleted);
            return;
        }
    }
}
