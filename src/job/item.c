#include "job/item.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>

enum { FETCH_SHARE = 32, FETCH_BYTES_MAX = 16 << 20 };

static _Thread_local struct {
    STAILQ_HEAD(, job) waiting;
    size_t bytes;
} fetches;

static bool parse_reply(const struct place *place, struct reply *reply)
{
    const struct block *text = place->call.reply;
    return text &&
           reply_parse(reply, (struct span){text->start, block_length(text)}) == REPLY_COMPLETE;
}

uint64_t item_cas_in_reply(const struct place *place)
{
    struct reply reply;
    uint64_t cas;
    return parse_reply(place, &reply) && text_to_u64(reply.cas, &cas) ? cas : 0;
}

void item_note_size(const struct place *place)
{
    struct reply reply;
    uint64_t size;
    if (parse_reply(place, &reply) &&
        text_to_u64(reply_debug_field(reply.arguments, "size="), &size))
        place->job->item.size = MAX(place->job->item.size, size);
}

void item_delete_version(struct place *place, uint64_t cas, const char *flags)
{
    job_ask(place, VERB_MD, flags);
    place->command.traits = TRAIT_META | TRAIT_WRITES;
    place->command.traits |= cas ? TRAIT_COMPARES : 0; /* a server may run without tokens */
    place->command.number = cas;
}

static bool read_attributes(struct item *item, struct span flags)
{
    struct span token;
    int32_t lifetime;
    if (!reply_find_flag(flags, 'f', &token) || !text_to_u32(token, &item->client_flags) ||
        !reply_find_flag(flags, 't', &token) || !text_to_i32(token, &lifetime))
        return false;
    item->base64 = reply_find_flag(flags, 'b', NULL);
    item->exptime = MAX(lifetime, 0);
    if (lifetime > RELATIVE_EXPTIME_MAX)
        item->exptime = (int32_t)MIN(time(NULL) + lifetime, INT32_MAX);
    return lifetime == -1 || lifetime > 0;
}

static void on_fetched(struct job *job)
{
    struct place *source = job->source;
    struct reply reply;
    source->has_item = place_answered(source, REPLY_VA) && parse_reply(source, &reply);
    if (source->has_item) {
        struct span flags = reply.arguments;
        job->item.cas = item_cas_in_reply(source);
        /* A copy would lose the marks of an item that is stale or being refilled. */
        if (!reply_is_marked(&reply) && read_attributes(&job->item, flags))
            job->item.value =
                block_slice(source->call.reply, source->call.reply->start + reply.line.length);
        /* The right to refill it was meant for a client. Invalidating it again gives that back. */
        if (reply_find_flag(flags, 'W', NULL))
            item_delete_version(source, job->item.cas, " I");
    }
    job_then(job, job->after_fetching);
}

static void admit_fetches(void)
{
    for (struct job *job; (job = STAILQ_FIRST(&fetches.waiting));) {
        size_t size = 1 + job->item.size + job->command.value_length;
        size_t budget = MIN(job->view->layout->config->memory_limit / FETCH_SHARE, FETCH_BYTES_MAX);
        if (fetches.bytes > 0 && fetches.bytes + size > budget)
            return;
        STAILQ_REMOVE_HEAD(&fetches.waiting, parked);
        fetches.bytes += job->item.reserved = size;
        job_ask(job->source, VERB_MG, " v f t c k");
        job_then(job, on_fetched);
    }
}

void item_fetch(struct place *source, job_step *then)
{
    struct job *job = source->job;
    item_drop(job);
    job->source = source;
    job->after_fetching = then;
    if (STAILQ_EMPTY(&fetches.waiting))
        STAILQ_INIT(&fetches.waiting);
    STAILQ_INSERT_TAIL(&fetches.waiting, job, parked);
    admit_fetches();
}

void item_drop(struct job *job)
{
    block_release(&job->item.value);
    fetches.bytes -= job->item.reserved;
    job->item.reserved = 0;
    admit_fetches();
}

static void store(struct place *target, char mode)
{
    struct job *job = target->job;
    snprintf(job->item.flags, sizeof job->item.flags, " c M%c F%" PRIu32 " T%" PRId32, mode,
             job->item.client_flags, job->item.exptime);
    job_ask(target, VERB_MS, job->item.flags);
    target->command.traits = TRAIT_META | TRAIT_VALUE | TRAIT_WRITES;
    target->command.value_length = (uint32_t)block_length(job->item.value) - 2;
    target->command.base64 |= job->item.base64;
}

void item_add(struct place *target)
{
    store(target, 'E');
}

void item_set(struct place *target)
{
    store(target, 'S');
}
