#include "job/job.h"

#include <assert.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "job/records.h"

void job_plan(struct job *job, job_step *const *steps)
{
    size_t count = 0;
    while (steps[count])
        count++;
    assert(job->plan_length + count <= JOB_PLAN_MAX);
    while (count > 0)
        job->plan[job->plan_length++] = steps[--count];
}

void job_finish(struct job *job)
{
    job->plan_length = JOB_ENDING_STEPS;
}

void job_wait(struct job *job)
{
    job->waits++;
}

void job_continue(struct job *job)
{
    while (--job->waits == 0) {
        FOR_EACH_TARGET (job) {
            target->answered = target->asked;
            target->asked = false;
        }
        job_wait(job);
        job_step *step = job->plan[--job->plan_length];
        bool frees_job = job->plan_length == 0;
        step(job);
        if (frees_job)
            return;
    }
}

static struct command own_command(const struct target *target, enum verb verb, const char *flags)
{
    const struct command *clients = target_command(target);
    struct command command = command_make(verb, clients->key, clients->key_length, flags);
    command.space = clients->space;
    return command;
}

static void record(struct target *target, const struct command *command, bool sent)
{
    const struct job *job = target->job;
    target->dirty = true;
    /* It has left its aliases meanwhile, and one of those may be in use. */
    if (target->ledger != target->server->ledger)
        ledger_lose_track(target->ledger);
    target->is_behind |= !job->repair.is_under_way;
    records_add(job->view, target->server, command, records_expiry(command, sent), MISSED_LOCAL);
}

void job_record_stale(struct target *target)
{
    struct command removal = own_command(target, VERB_MD, "");
    record(target, &removal, target->call.sent);
}

static void send_call(struct target *target, const struct command *command, struct block *value,
                      uint64_t cas_offset);

/* Returns false unless the job's own command has a classic form, which is now on its way. */
static bool ask_in_classic_form(struct target *target)
{
    struct command *command = &target->command;
    if (target->call.command != command || (command->verb != VERB_MD && command->verb != VERB_ME))
        return false;
    if (command->traits & TRAIT_COMPARES) {
        job_ask(target, VERB_MD, "");
    } else if (command->base64) { /* no classic command can have stored such a key */
        target->call.outcome = OUTCOME_ANSWERED;
        target->call.kind = command->verb == VERB_MD ? REPLY_NF : REPLY_EN;
    } else {
        *command = own_command(target, command->verb == VERB_MD ? VERB_DELETE : VERB_GETS, "");
        send_call(target, command, NULL, 0);
    }
    return true;
}

static void on_answered(struct call *call)
{
    struct target *target = CONTAINER_OF(call, struct target, call);
    struct job *job = target->job;
    if (call->outcome == OUTCOME_TOO_OLD) {
        if (!ask_in_classic_form(target))
            job->failure = OUTCOME_TOO_OLD;
    } else if (call->outcome != OUTCOME_ANSWERED) {
        target_note_failure(target, call->outcome);
        job->write.has_abandoned_store |= call->sent && call->value;
        if (records_wanted(call->command))
            record(target, call->command, call->sent);
    }
    job_continue(job);
}

static void send_call(struct target *target, const struct command *command, struct block *value,
                      uint64_t cas_offset)
{
    struct job *job = target->job;
    job_wait(job);
    target->asked = true;
    target->fields = (struct item_fields){0};
    block_release(&target->call.reply);
    target->call = (struct call){.command = command,
                                 .value = value,
                                 .done = on_answered,
                                 .fields = &target->fields,
                                 .cas_offset = cas_offset,
                                 .timeout = (uint32_t)job->pool->config->timeout,
                                 .position = job->position,
                                 .max_ttl = job->max_ttl};
    link_send(target->server, &target->call);
}

void job_forward(struct target *target)
{
    struct job *job = target->job;
    send_call(target, target_command(target), job->value, target->node->cas_offset);
}

void job_ask(struct target *target, enum verb verb, const char *flags)
{
    const struct job *job = target->job;
    target->command = own_command(target, verb, flags);
    target->command.traits |= TRAIT_OWN;
    send_call(target, &target->command, verb == VERB_MS ? job->item.value : NULL, 0);
}

void job_delete_version(struct target *target, uint64_t cas, const char *flags)
{
    job_ask(target, VERB_MD, flags);
    target->command.traits = TRAIT_OWN | TRAIT_META | TRAIT_WRITES;
    target->command.traits |= cas ? TRAIT_COMPARES : 0; /* a server may run without tokens */
    target->command.number = cas;
}

/* Puts the client's key back into a stand-in's reply, which may be NULL. */
static void restore_key(const struct job *job, struct block **reply)
{
    const struct command *command = &job->command;
    if (!*reply || command->traits & TRAIT_BINARY)
        return;
    const char *start = (*reply)->start;
    const char *line_end = memchr(start, '\r', block_length(*reply));
    const char *name = memmem(start, (size_t)(line_end - start), job->stand_in.command.key,
                              job->stand_in.command.key_length);
    if (!name)
        return;
    struct block *restored = block_new(block_length(*reply) + COMMAND_LINE_MAX);
    char *end = mempcpy(restored->end, start, (size_t)(name - start));
    end = command->base64 ? text_put_base64(end, command->key, command->key_length)
                          : mempcpy(end, command->key, command->key_length);
    const char *rest = name + job->stand_in.command.key_length;
    if (command->base64 && command->verb != VERB_ME)
        end = text_put(end, " b");
    restored->end = mempcpy(end, rest, (size_t)((*reply)->end - rest));
    block_release(reply);
    *reply = restored;
}

void job_take_reply(struct target *target)
{
    struct job_result *result = &target->job->result;
    block_release(&result->reply);
    result->outcome = target->call.outcome;
    result->kind = target->call.kind;
    result->marked = target->call.marked;
    result->reply = target->call.reply;
    target->call.reply = NULL;
    if (target->stands_in)
        restore_key(target->job, &result->reply);
}

bool target_has_left(const struct target *target)
{
    const struct ledger *ledger = target->server->ledger;
    return ledger_withholds(ledger) || target->server->map.outage != target->outage;
}
