#include "job/confirm.h"

#include "job/copylock.h"
#include "job/pause.h"
#include "job/runner.h"
#include "server/lease.h"

static void fail(struct job *job, enum outcome outcome)
{
    block_release(&job->result.reply);
    job->result.outcome = outcome;
    job_then(job, job_hide_key);
}

/* Its record stays only if a write that timed out there may yet run. */
static void note_cleared(struct target *target)
{
    const struct command *command = &target->job->command;
    struct ledger *ledger = target->server->ledger;
    struct missed_record record;
    target->is_behind = false;
    if (!missed_find(&ledger->missed, command->key, command->key_length, &record))
        return;
    missed_remove(&ledger->missed, command->key, command->key_length, record.stamp);
    record.origin = MISSED_COPY;
    if (ledger->abandoned > 0 &&
        !missed_add(&ledger->missed, command->key, command->key_length, record))
        ledger_lose_track(ledger);
}

/* While one holder still had the deleted item, another proxy may have copied it to the others. */
static void delete_again(struct job *job)
{
    FOR_EACH_TARGET (job)
        if (target->up && !target->is_behind)
            job_ask(target, VERB_MD, "");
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
    if (server->ledger->presence == PRESENCE_OUT)
        return false;
    if (server_is_up(server) && server->answering_since) {
        target->up = true;
        job_ask(target, VERB_MD, "");
    }
    return true;
}

void confirm_write(struct job *job)
{
    if (!job->decider || job->result.outcome != OUTCOME_ANSWERED || job->expired)
        return;
    /* The lease first, since the servers' presence is set before it. */
    bool waits = !pool_has_lease(job->routed_by);
    if ((waits && pool_is_void(job->routed_by)) || ledger_withholds(job->decider->ledger) ||
        !current_view) {
        fail(job, OUTCOME_TIMEOUT);
        return;
    }
    FOR_EACH_TARGET (job) {
        if (!target->is_behind || !catch_up(target))
            continue;
        waits = job->has_waited = true;
        if (target->server->map.reached_by_others) {
            fail(job, OUTCOME_DOWN);
            return;
        }
    }
    if (waits) {
        pause_job(job);
        job_then(job, confirm_write);
    } else if (job->has_waited && job->command.traits & TRAIT_DELETES) {
        job->has_waited = false;
        job_then(job, copylock_take, delete_again, copylock_release, confirm_write);
    }
}
