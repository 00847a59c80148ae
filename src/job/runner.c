#include "job/runner.h"

#include <sys/param.h>

#include "backend/timing.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "base/freelist.h"
#include "job/copylock.h"
#include "job/deadline.h"
#include "job/failover.h"
#include "job/flushes.h"
#include "job/item.h"
#include "job/pause.h"
#include "job/records.h"
#include "job/targets.h"
#include "job/unplaced.h"
#include "server/lease.h"

struct run {
    struct job job;
    job_callback *done;
    void *context;
    struct server *extra;
    uint32_t port_space;
    struct view *first_view; /* holding it keeps all later ones too */
    struct key_claim claim;
    uint64_t generation; /* of the newest view when it asked for the lock */
    bool locked;
    bool awaits_holders;
    struct deadline deadline; /* due at 0 without a client */
    uint64_t allowance;
    char text[]; /* the key and the meta flags */
};

static _Thread_local size_t run_count;

static struct run *run_of(const struct job *job)
{
    return CONTAINER_OF(job, struct run, job);
}

static size_t size_of(const struct command *command)
{
    return sizeof(struct run) + command->key_length + command->flags_length;
}

/* current_view would do, but a thread that is stopping has none. */
static const struct view *newest_view(const struct run *run)
{
    const struct view *view = run->first_view;
    while (view->newer)
        view = view->newer;
    return view;
}

static const struct pool *newest_pool(const struct run *run)
{
    const struct command *command = &run->job.command;
    return layout_pool_for(newest_view(run)->layout,
                           run->port_space ? run->port_space : command->space, command->key,
                           command->key_length);
}

/* A reload may have changed whether the key's prefix, too, leads to its port's pool. */
static void renew_space(struct run *run)
{
    struct command *command = &run->job.command;
    const struct pool *pool = run->port_space ? newest_pool(run) : NULL;
    if (pool)
        command->space =
            layout_space_of(newest_view(run)->layout, pool, command->key, command->key_length);
    else if (run->port_space)
        command->space = run->port_space;
}

static uint64_t rerouted_at(const struct run *run)
{
    const struct view *view = newest_view(run);
    const struct pool *pool = newest_pool(run);
    return pool ? view_rerouted_at(view, pool) : view->snapshot->generation;
}

static void unlock(struct job *job)
{
    struct run *run = run_of(job);
    targets_free(job);
    if (run->locked)
        keylock_release(&run->claim);
    run->locked = false;
}

static job_step lock;

/* One that only the map names is not used until a round has seen the map on it. */
static bool awaits_trust(const struct server *server, const struct pool *pool)
{
    return !server->map.is_trusted && !server->down &&
           clock_now() < server->admitted_at + pool->config->lease;
}

/* A lease may bring another placement, so it is worth a wait even if every target is down. */
static bool may_get_lease(const struct job *job)
{
    const struct layout *layout = job->view->layout;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        if (pool->lease == job->pool->lease && snapshot_pool_is_live(job->view->snapshot, pool))
            return job->target_count > 0;
    return false;
}

static bool must_wait(const struct run *run, bool had_lease)
{
    const struct job *job = &run->job;
    bool is_early = false;
    FOR_EACH_TARGET (job)
        is_early |= !target->up && (server_awaits_admission(target->server) ||
                                    awaits_trust(target->server, job->pool));
    if (!current_view || job->pool->lease->is_refused)
        return false;
    return is_early || (!(had_lease && pool_has_lease(job->pool)) && may_get_lease(job)) ||
           (run->awaits_holders && targets_hold_up_write(job));
}

/*
 * Only the next lease tells where the key is. No record follows it to a stand-in, or to a new owner
 * from a server that is out. Once the records have overflowed, map/renewal.c sees to the owner.
 */
static void record_for_next_lease(const struct job *job, uint32_t expires_by)
{
    const struct pool *pool = job->pool;
    if (job->target_count == 0 || pool_has_lease(pool) || pool_is_void(pool))
        return;
    bool are_out = true;
    bool is_full = false;
    FOR_EACH_TARGET (job) {
        const struct ledger *ledger = target->server->ledger;
        are_out &= ledger->map.presence == PRESENCE_OUT;
        is_full |= ledger_has_untold_loss(ledger) && missed_half_full();
    }
    const struct node *stand_in =
        pool->config->failover && pool->ring
            ? pool_successor(pool, job->position, pool_owner(pool, job->position))
            : NULL;
    if (!is_full && (are_out || stand_in))
        unplaced_add(job->command.space, job->command.key, job->command.key_length, expires_by);
    else if (stand_in)
        ledger_lose_track(stand_in->server->ledger);
}

/* For a write that has failed. */
static void record_everywhere(struct job *job, uint32_t expires_by)
{
    FOR_EACH_TARGET (job)
        records_add(job->view, target->server, target_command(target), expires_by, MISSED_OWN);
    record_for_next_lease(job, expires_by);
    failover_record_skipped(job, expires_by);
    unplaced_add_if_rerouted(job->pool, &job->command, expires_by);
}

static void on_locked(struct job *job)
{
    struct run *run = run_of(job);
    run->claim.kind = 0;
    run->locked = !run->claim.is_superseded;
    if (job->expired) {
        job_finish(job);
    } else if (run->claim.is_superseded) {
        job->result = (struct job_result){.kind = REPLY_STORED,
                                          .reply = block_copy("STORED\r\n", strlen("STORED\r\n")),
                                          .is_superseded = true};
        job_finish(job);
    } else if (rerouted_at(run) > run->generation) {
        job_then(job, lock); /* the key may have another lock now */
    } else {
        /* The lease first, since the servers' presence is set before it. */
        const struct pool *pool = newest_pool(run);
        bool had_lease = !pool || pool_has_lease(pool);
        job->flushes_seen = pool ? flushes_ended(pool) : 0;
        /* Before the records, since another reader of the key may be turning it into those. */
        struct missed_record unplaced;
        bool is_unplaced = unplaced_find(&job->command, &unplaced);
        targets_find(job, newest_view(run), run->extra, run->deadline.due > 0);
        if (must_wait(run, had_lease)) {
            unlock(job);
            pause_job(job);
            job_then(job, lock);
        } else if (had_lease && job->pool->term == job->pool->lease->term && is_unplaced) {
            record_everywhere(job, unplaced.expires_by);
            unplaced_remove(&job->command, unplaced.stamp);
            job_then(job, lock);
        } else {
            count_by(COUNTER_FAILOVERS, job->stand_in.is_used);
        }
    }
}

static void on_granted(struct task *task)
{
    job_continue(&CONTAINER_OF(task, struct run, claim.granted)->job);
}

static void lock(struct job *job)
{
    struct run *run = run_of(job);
    unlock(job);
    run->generation = newest_view(run)->snapshot->generation;
    renew_space(run);
    job_wait(job);
    struct lock_key key = lock_key_of(newest_pool(run), &job->command);
    if (run->extra && view_is_stray(newest_view(run), run->extra, &job->command))
        key.space = job->command.space;
    keylock_acquire(&run->claim, key, run->claim.exclusive);
    job_then(job, on_locked);
}

void job_lock_exclusively(struct job *job)
{
    item_drop(job); /* or the lock's next holder could wait for its memory */
    unlock(job);
    run_of(job)->claim.exclusive = true;
    lock(job);
}

bool job_is_exclusive(const struct job *job)
{
    return run_of(job)->claim.exclusive;
}

bool job_is_awaited(const struct job *job)
{
    return keylock_is_awaited(&run_of(job)->claim);
}

/* A write that is answered with an error hides the old value all the same. */
static void note_failure(struct run *run, bool sent)
{
    struct job *job = &run->job;
    if (!records_wanted(&job->command))
        return;
    if (job->targets) {
        record_everywhere(job, records_expiry(&job->command, sent));
        return;
    }
    renew_space(run);
    targets_find(job, newest_view(run), NULL, true);
    record_everywhere(job, records_expiry(&job->command, job->write.decider != NULL));
    targets_free(job);
    block_release(&job->value);
}

/* The job goes on, and keeps its lock: it may have a copy out that it still has to verify. */
static void on_deadline(struct deadline *deadline)
{
    struct run *run = CONTAINER_OF(deadline, struct run, deadline);
    struct job *job = &run->job;
    FOR_EACH_TARGET (job)
        deadline->due = timing_extend_deadline(target->server, deadline->due, run->allowance);
    if (deadline->due > clock_now())
        return;
    deadline_cancel(deadline);
    note_failure(run, true);
    job->expired = true;
    run->done(run->context, &(struct job_result){.outcome = OUTCOME_TIMEOUT});
}

static void end(struct job *job)
{
    struct run *run = run_of(job);
    job->result.is_refused = job->item.is_refused;
    job->result.complete = !job->repair.is_held_up;
    FOR_EACH_TARGET (job)
        job->result.complete &= target_is_usable(target) || target->role != ROLE_REPLICA;
    enum outcome outcome = job->result.outcome;
    if (!job->expired && outcome != OUTCOME_ANSWERED && outcome != OUTCOME_TOO_OLD)
        note_failure(run, job->write.decider != NULL);
    if (!job->expired && outcome == OUTCOME_ANSWERED && job->result.kind == REPLY_STORED)
        keylock_supersede(&run->claim);
    unlock(job);
    item_drop(job);
    block_release(&job->value);
    if (!job->expired) {
        if (run->deadline.due > 0)
            deadline_cancel(&run->deadline);
        run->done(run->context, &job->result);
    }
    block_release(&job->result.reply);
    view_release(run->first_view);
    run_count--;
    freelist_give(run, size_of(&job->command));
}

/*
 * Of `set`s that wait in a row, only the last need run: nobody could have seen the others' values.
 * A large one might have been refused, and the reply to a binary or meta one has more to say.
 */
static uint64_t claim_kind(const struct job_order *order)
{
    enum { SURELY_TAKEN = 64 << 10 };
    const struct command *command = order->command;
    bool is_plain_set = order->value && command->verb == VERB_SET &&
                        !(command->traits & TRAIT_BINARY) && command->value_length <= SURELY_TAKEN;
    return is_plain_set ? UINT64_C(1) + order->port_space : 0;
}

void job_start(const struct job_order *order)
{
    const struct command *command = order->command;
    struct run *run = freelist_take(size_of(command));
    *run = (struct run){
        .job = {.command = *command,
                .value = order->value ? block_retain(order->value) : NULL,
                .write = order->write,
                .tried = order->tried,
                .result.kind = REPLY_EN},
        .awaits_holders = order->awaits_holders,
        .done = order->done,
        .context = order->context,
        .extra = order->extra,
        .port_space = order->port_space,
        .first_view = view_acquire(),
        .claim = {.granted.run = on_granted,
                  .exclusive = order->exclusive,
                  .kind = claim_kind(order)},
        .deadline = {.due = order->deadline, .passed = on_deadline},
    };
    run_count++;
    struct job *job = &run->job;
    char *flags = mempcpy(run->text, command->key, command->key_length);
    if (command->flags_length > 0)
        memcpy(flags, command->flags, command->flags_length);
    job->command.key = run->text;
    job->command.flags = flags;
    if (order->deadline > 0) {
        run->allowance = order->deadline - MIN(order->deadline, clock_now());
        deadline_watch(&run->deadline);
    }
    job_then(job, lock, order->first, copylock_release, end);
    job_wait(job);
    job_continue(job);
}

bool jobs_are_running(void)
{
    return run_count > 0;
}

void jobs_stop(void)
{
    pauses_stop();
    deadlines_stop();
}
