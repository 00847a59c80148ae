#include "route/mirror_errand.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "job/flushes.h"
#include "job/item.h"
#include "job/read.h"
#include "job/runner.h"
#include "job/write.h"
#include "route/mirror_keys.h"
#include "route/mirror_servers.h"

/* The most by which a slow mirror may put off an item's expiry. */
#define LATENESS_MAX SECOND

enum action { ACTION_READ, ACTION_REPLAY, ACTION_STORE, ACTION_DELETE };

static bool has_answered(const struct job_result *result)
{
    return result->outcome == OUTCOME_ANSWERED && !reply_is_error(result->kind);
}

static bool found_item(const struct job_result *result)
{
    return !reply_is_miss(result->kind) && result->kind != REPLY_NOT_FOUND &&
           result->kind != REPLY_NF;
}

static void compare(struct errand *errand, bool hit)
{
    struct mirror_lane *lane = errand->lane;
    tally_add(&lane->compared, 1);
    tally_add(&lane->hits[SIDE_SOURCE], errand->source_hit);
    tally_add(&lane->hits[SIDE_MIRROR], hit);
    histogram_record(&lane->latency[SIDE_SOURCE], errand->source_latency);
    histogram_record(&lane->latency[SIDE_MIRROR], clock_now() - errand->job_began_at);
}

/* A job follows the newest placement, in which the pool may have clients by now. */
static void begin_at_mirror(struct job *job)
{
    struct errand *errand = job_context(job);
    if (errand->abandoned)
        return;
    errand->job_began_at = clock_now();
    errand->storing = errand->action != ACTION_READ;
    (errand->storing ? write_begin : read_begin)(job);
}

static void start_at_mirror(struct errand *errand, enum action action,
                            const struct command *command, struct block *value, job_callback *done)
{
    errand->action = (uint8_t)action;
    errand->storing = false;
    job_start(&(struct job_order){.command = command,
                                  .value = value,
                                  .port_space = errand->mirror->space,
                                  .first = begin_at_mirror,
                                  .exclusive = action != ACTION_READ,
                                  .done = done,
                                  .context = errand});
}

static void on_read(void *context, struct job_result *result)
{
    struct errand *errand = context;
    if (errand->abandoned || !has_answered(result)) {
        tally_add(&errand->lane->errors, !errand->abandoned);
        errand_free(errand);
        return;
    }
    bool hit = found_item(result);
    bool lacks = errand->source_hit && !hit;
    errand->carries = lacks && errand->may_copy && mirror_key_claim(errand->key);
    /* An item that is on its way there says nothing about the mirror. */
    if (!lacks || !errand->may_copy || errand->carries)
        compare(errand, hit);
    if (errand->carries)
        errand_copy(errand);
    else
        errand_free(errand);
}

void errand_read(struct errand *errand, const struct command *command)
{
    start_at_mirror(errand, ACTION_READ, command, NULL, on_read);
}

static void drop(struct errand *errand)
{
    tally_add(&errand->lane->dropped[MIRROR_WRITE], errand->follows_write);
    /* One that only came to fill a gap may have had a write left to it since. */
    if (errand->follows_write || !mirror_key_release(errand->key))
        errand_give_up(errand);
    errand_free(errand);
}

static void conclude(struct errand *errand)
{
    if (mirror_key_release(errand->key)) {
        errand_free(errand);
        return;
    }
    errand->follows_write = true;
    errand->queued_at = clock_now();
    errand_copy(errand);
}

static bool may_be_outdated(const struct errand *errand)
{
    return flushes_since(errand->flushes_seen, errand->view) ||
           (errand->expires && clock_now() > errand->true_at + LATENESS_MAX);
}

static void on_written(void *context, struct job_result *result)
{
    struct errand *errand = context;
    block_release(&errand->value);
    if (errand->abandoned) {
        errand_free(errand);
        return;
    }

    bool answered = has_answered(result);
    bool refused = !answered && result->outcome == OUTCOME_ANSWERED;
    bool too_old = result->outcome == OUTCOME_TOO_OLD;
    tally_add(&errand->lane->errors, !answered);
    tally_add(&errand->lane->copies, answered && errand->action == ACTION_STORE);
    if (answered && errand->compares)
        compare(errand, found_item(result));
    errand->compares = false;

    /* The job has recorded any other failure. */
    if (errand->action == ACTION_DELETE)
        (refused ? drop : conclude)(errand);
    else if (errand->action == ACTION_REPLAY && (too_old || (answered && !found_item(result))))
        errand_copy(errand);
    else if (refused || too_old || (answered && may_be_outdated(errand)))
        errand_delete(errand);
    else
        conclude(errand);
}

void errand_replay(struct errand *errand, const struct command *command, struct block *value)
{
    start_at_mirror(errand, ACTION_REPLAY, command, value, on_written);
}

void errand_delete(struct errand *errand)
{
    struct command command = errand->command;
    if (!command.base64)
        command = command_make(VERB_DELETE, command.key, command.key_length, "");
    errand_resize(errand, 0);
    start_at_mirror(errand, ACTION_DELETE, &command, NULL, on_written);
}

static void store(struct errand *errand)
{
    char flags[sizeof " F4294967295 T-2147483648"] = "";
    bool base64 = errand->command.base64;
    if (base64)
        snprintf(flags, sizeof flags, " F%" PRIu32 " T%" PRId32, errand->client_flags,
                 errand->exptime);
    struct command command =
        command_make(base64 ? VERB_MS : VERB_SET, errand->text, errand->command.key_length, flags);
    command.traits |= TRAIT_OWN;
    command.client_flags = errand->client_flags;
    command.exptime = errand->exptime;
    command.value_length = (uint32_t)(block_length(errand->value) - strlen("\r\n"));
    start_at_mirror(errand, ACTION_STORE, &command, errand->value, on_written);
}

static void keep_item(struct job *job)
{
    struct errand *errand = job_context(job);
    const struct item *item = &job->item;
    if (!item->value || item_may_be_flushed(job))
        return;
    int32_t seconds = item->seconds_given;
    errand->value = block_retain(item->value);
    errand->item_size = block_length(item->value);
    errand->client_flags = item->fields.client_flags;
    errand->exptime = seconds;
    errand->expires = seconds > 0;
    errand->true_at = item->asked_at;
    errand->flushes_seen = job->flushes_seen;
}

static void begin_at_source(struct job *job)
{
    const struct errand *errand = job_context(job);
    FOR_EACH_TARGET (job) {
        if (!errand->abandoned && target->role == ROLE_REPLICA && target_is_usable(target)) {
            job->item.size = errand->item_size;
            job_then(job, keep_item);
            item_fetch(target);
            return;
        }
    }
}

static void on_fetched(void *context, struct job_result *result)
{
    (void)result;
    struct errand *errand = context;
    if (errand->abandoned)
        errand_free(errand);
    else if (!errand->value)
        (errand->follows_write ? errand_delete : conclude)(errand);
    else if (errand_resize(errand, errand->item_size))
        store(errand);
    else
        drop(errand);
}

void errand_copy(struct errand *errand)
{
    enum mirror_state state = mirror_servers_state(errand->view, errand->mirror, &errand->command);
    if (state == MIRROR_SOON && clock_now() < errand->queued_at + errand->mirror->config->timeout)
        errand_put_off(errand, errand_copy);
    else if (state != MIRROR_READY)
        drop(errand);
    else
        job_start(&(struct job_order){.command = &errand->command,
                                      .port_space = errand->mirror->mirror_of->space,
                                      .first = begin_at_source,
                                      .done = on_fetched,
                                      .context = errand});
}
