#include "job/confirm.h"

#include "job/pause.h"

static void fail(struct job *job, enum outcome outcome)
{
    block_release(&job->result.reply);
    job->result.outcome = outcome;
}

/* Its record stays only if a write that timed out there may yet run. */
static void note_cleared(struct target *target)
{
    const struct command *command = target_command(target);
    struct ledger *ledger = target->server->ledger;
    struct missed_record record;
    target->is_behind = false;
    target->dirty = ledger->abandoned.count > 0;
    target->job->write.has_cleared_replica |= target->role == ROLE_REPLICA;
    if (missed_find(&ledger->missed, command->key, command->key_length, &record))
        (target->dirty ? missed_make_local : missed_remove)(&ledger->missed, command->key,
                                                            command->key_length, record.stamp);
}

/* Returns whether the write has to wait for it. */
static bool catch_up(struct target *target)
{
    struct server *server = target->server;
    if (target->answered && call_succeeded(&target->call) &&
        target->call.command == &target->command && target->command.verb != VERB_MS) {
        note_cleared(target);
        return false;
    }
    if (server->ledger->map.presence == PRESENCE_OUT)
        return false;
    if (server_is_up(server) && server->answering_since) {
        target->up = true;
        job_ask(target, VERB_MD, "");
    }
    return true;
}

static bool may_store_late(const struct target *target)
{
    const struct ledger *ledger = target->server->ledger;
    return target->job->write.has_abandoned_store && target->dirty && ledger->abandoned.count > 0 &&
           ledger->map.presence != PRESENCE_OUT;
}

void confirm_write(struct job *job)
{
    if (!job->write.decider || job->result.outcome != OUTCOME_ANSWERED || job->expired)
        return;
    /* The lease first, since the servers' presence is set before it. */
    bool waits = !pool_has_lease(job->write.routed_by);
    if ((waits && pool_is_void(job->write.routed_by)) ||
        ledger_withholds(job->write.decider->ledger) || !current_view) {
        fail(job, OUTCOME_TIMEOUT);
        return;
    }
    FOR_EACH_TARGET (job) {
        bool is_in_doubt = may_store_late(target);
        target->is_behind |= is_in_doubt;
        if (!is_in_doubt && !(target->is_behind && catch_up(target)))
            continue;
        waits = true;
        if (target->server->map.reached_by_others || target->ledger != target->server->ledger) {
            fail(job, OUTCOME_DOWN);
            return;
        }
    }
    if (waits) {
        pause_job(job);
        job_then(job, confirm_write);
    }
}
