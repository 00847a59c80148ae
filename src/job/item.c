#include "job/item.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/clock.h"
#include "job/flushes.h"

enum { FETCH_SHARE = 32, FETCH_BYTES_MAX = 16 << 20 };

/* A copy that takes no longer than this is as punctual as any write over a network. */
#define PROMPT (10 * MILLISECOND)

static _Thread_local struct {
    STAILQ_HEAD(, job) waiting;
    size_t bytes;
} fetches;

static _Atomic size_t jobs_with_items;

static void note_refusal(const struct target *target)
{
    const struct call *call = &target->call;
    target->job->item.is_refused |=
        call->outcome == OUTCOME_TOO_OLD ||
        (call->outcome == OUTCOME_ANSWERED && reply_is_error(call->kind));
}

/*
 * The whole seconds that the item will surely still have, `margin` from now. A server reports its
 * lifetime rounded up. Passing that on would add up to a second with each copy, and two replicas
 * that refill each other would keep an item for ever.
 */
static int64_t seconds_left(const struct item *item, uint64_t margin)
{
    uint64_t age = clock_now() - item->asked_at + margin;
    return item->fields.lifetime - 1 - (int64_t)((age + SECOND - PROMPT) / SECOND);
}

/* Allows the next call as much time as all so far. False if that leaves the item none. */
static bool choose_lifetime(struct item *item)
{
    if (item->fields.lifetime == -1) {
        item->seconds_given = 0;
        return true;
    }
    item->seconds_given = (int32_t)MAX(seconds_left(item, clock_now() - item->asked_at), 0);
    return item->seconds_given > 0;
}

static void on_fetched(struct job *job)
{
    struct target *source = job->item.source;
    struct item *item = &job->item;
    note_refusal(source);
    if (source->call.outcome == OUTCOME_TOO_OLD)
        return;
    source->has_item = target_replied(source, REPLY_VA);
    if (!source->has_item)
        return;
    struct block *reply = source->call.reply;
    item->fields = source->fields;
    item->asked_at = source->call.queued_at;
    /* A copy would lose the marks of an item that is stale or being refilled. */
    if (!item->fields.marked && choose_lifetime(item))
        item->value = block_slice(reply, reply->start + item->fields.line_length);
    item->is_uncopyable = !item->value;
    /* The right to refill it was meant for a client. Marking it stale again gives that back. */
    if (item->fields.won)
        job_delete_version(source, item->fields.cas, " I");
}

static void admit_fetches(void)
{
    for (struct job *job; (job = STAILQ_FIRST(&fetches.waiting));) {
        size_t size = 1 + job->item.size + job->command.value_length;
        size_t budget = MIN(job->view->layout->config->memory_limit / FETCH_SHARE, FETCH_BYTES_MAX);
        if (fetches.bytes > 0 && fetches.bytes + size > budget)
            return;
        STAILQ_REMOVE_HEAD(&fetches.waiting, item.waiting);
        fetches.bytes += job->item.reserved = size;
        jobs_with_items++;
        job_ask(job->item.source, VERB_MG, " v f t c k");
        job_continue(job);
    }
}

void item_fetch(struct target *source)
{
    struct job *job = source->job;
    item_drop(job);
    job->item.source = source;
    job_then(job, on_fetched);
    job_wait(job);
    if (STAILQ_EMPTY(&fetches.waiting))
        STAILQ_INIT(&fetches.waiting);
    STAILQ_INSERT_TAIL(&fetches.waiting, job, item.waiting);
    admit_fetches();
}

void item_drop(struct job *job)
{
    block_release(&job->item.value);
    fetches.bytes -= job->item.reserved;
    if (job->item.reserved > 0)
        jobs_with_items--;
    job->item.reserved = 0;
    admit_fetches();
}

bool items_are_being_copied(void)
{
    return jobs_with_items > 0;
}

static void store(struct target *target, char mode)
{
    struct item *item = &target->job->item;
    snprintf(item->flags, sizeof item->flags, " c M%c F%" PRIu32 " T%" PRId32, mode,
             item->fields.client_flags, item->seconds_given);
    job_ask(target, VERB_MS, item->flags);
    target->command.traits = TRAIT_OWN | TRAIT_META | TRAIT_VALUE | TRAIT_WRITES;
    target->command.value_length = (uint32_t)block_length(item->value) - 2;
    target->command.base64 |= item->fields.base64;
}

void item_add(struct target *target)
{
    store(target, 'E');
}

void item_set(struct target *target)
{
    store(target, 'S');
}

void item_note_stored(struct target *target)
{
    note_refusal(target);
    target->has_copy = target_replied(target, REPLY_HD);
    target->copy_cas = target->fields.cas;
}

bool item_may_be_flushed(const struct job *job)
{
    return flushes_since(job->flushes_seen, job->view, job->pool);
}

static void trim(struct target *target)
{
    struct item *item = &target->job->item;
    snprintf(item->flags, sizeof item->flags, " u T%" PRId32, item->seconds_given);
    job_ask(target, VERB_MG, item->flags);
    target->command.traits = TRAIT_OWN | TRAIT_META | TRAIT_WRITES;
}

void item_trim_copies(struct job *job)
{
    struct item *item = &job->item;
    if (item->seconds_given == 0 || item->seconds_given <= seconds_left(item, 0))
        return;
    bool lives = choose_lifetime(item);
    FOR_EACH_TARGET (job) {
        if (!target->has_copy || !target->up)
            continue;
        if (lives) {
            trim(target);
        } else {
            job_delete_version(target, target->copy_cas, "");
            target->has_copy = target->has_item = false;
        }
    }
    job_then(job, item_trim_copies);
}
