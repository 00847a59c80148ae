/*
 * Until other proxies hear of a failed write, they may copy its old value from the server that
 * missed it. So the key is deleted at its other replicas too, and only after that server.
 */
#include "job/invalidate.h"

#include <time.h>

#include "job/copylock.h"
#include "job/records.h"
#include "job/unplaced.h"

/* The proxy's clock and the server's each count whole seconds. */
enum { ROUNDING_SECONDS = 1 };

static bool has_failed_write(const struct target *target)
{
    return target->dirty && target->record.origin != MISSED_LOCAL && target->record.expires_by == 0;
}

/* Whether other proxies may copy an old value from it. */
static bool is_stale_source(const struct target *target)
{
    enum presence presence = target->server->ledger->map.presence;
    return target->job->may_copy && target->role != ROLE_LEFTOVER && has_failed_write(target) &&
           (presence == PRESENCE_IN || presence == PRESENCE_LEAVING);
}

/* Whether nothing could bring an old value back after a deletion that is sent now. */
static bool is_final(const struct target *recorded)
{
    const struct job *job = recorded->job;
    FOR_EACH_TARGET (job)
        if (target != recorded && !recorded->withheld && is_stale_source(target))
            return false;
    return invalidate_is_possible(recorded->server);
}

static bool is_due(const struct target *target)
{
    return target->dirty && target->up && target->server->ledger->map.presence != PRESENCE_OUT &&
           (is_final(target) || (is_stale_source(target) && target->server->answering_since));
}

static void end_record(struct target *target)
{
    const struct command *command = target_command(target);
    struct missed *missed = &target->server->ledger->missed;
    (target->is_final ? missed_remove : missed_make_local)(
        missed, command->key, command->key_length, target->record.stamp);
    target->dirty = missed_find(missed, command->key, command->key_length, &target->record);
    count_by(COUNTER_MISSED_CLEANED, !target->dirty && target->lacks_item);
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
    FOR_EACH_TARGET (job)
        target->is_final = is_final(target);
    FOR_EACH_TARGET (job) {
        if (expires_in_time(target))
            end_record(target);
        else if (is_due(target))
            job_ask(target, VERB_MD, "");
    }
}

static bool is_deleted(const struct target *target)
{
    return target->answered && call_succeeded(&target->call);
}

/* A replica keeps what is copied from it, and a move leaves nothing. */
static bool may_have_held_item(const struct target *target)
{
    return target_replied(target, REPLY_HD) || target_replied(target, REPLY_DELETED) ||
           target->role == ROLE_PREVIOUS_OWNER;
}

/*
 * Whoever reaches a replica that this proxy does not reach has to delete it there. It is told only
 * if the source had the item, or two proxies could pass the key to each other for ever.
 */
static void record_copies(struct job *job, bool tells_others)
{
    FOR_EACH_TARGET (job) {
        if (target->role != ROLE_REPLICA || !(target->up || tells_others))
            continue;
        records_add(job->view, target->server, &job->command, 0,
                    target->up ? MISSED_LOCAL : MISSED_OWN);
        /* Without room for the record, it is deleted all the same. */
        target->dirty = true;
        target->record = (struct missed_record){.origin = MISSED_LOCAL};
        missed_find(&target->server->ledger->missed, job->command.key, job->command.key_length,
                    &target->record);
    }
}

static void on_deleted(struct job *job)
{
    bool was_source = false;
    bool had_item = false;
    FOR_EACH_TARGET (job) {
        if (is_deleted(target) && is_stale_source(target)) {
            was_source = true;
            had_item |= may_have_held_item(target);
        }
    }
    /* The others may have moved it to servers that only the next lease will tell of. */
    if (was_source && !pool_has_lease(job->pool))
        unplaced_add(job->command.space, job->command.key, job->command.key_length, 0);
    /* Even if it had none: another proxy may have deleted that, and not yet its copies. */
    if (was_source)
        record_copies(job, had_item);
    FOR_EACH_TARGET (job) {
        if (!is_deleted(target))
            continue;
        target->has_item = false;
        target->lacks_item = true;
        target->is_final &= !was_source || target->role != ROLE_REPLICA;
        end_record(target);
    }
    if (was_source)
        job_then(job, invalidate_targets);
    if (was_source && !job->copylock.is_held)
        job_then(job, copylock_take);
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
