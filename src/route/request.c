#include "route/request.h"

#include <sys/param.h>

#include "base/freelist.h"

enum { SMALL_REPLY = 16 << 10 };

static size_t size_of(const struct command *command)
{
    return sizeof(struct request) + command->key_length + command->flags_length;
}

/* `stats` counts as one, so that it sees the client's earlier writes. */
static bool is_write(const struct request *request)
{
    return request->command.traits & TRAIT_WRITES || request->command.verb == VERB_STATS;
}

struct request *request_new(struct sequence *sequence, const struct command *command,
                            struct block *value)
{
    struct request *request = freelist_take(size_of(command));
    request->call = (struct call){.command = &request->command, .value = value};
    request->command = *command;
    request->next = NULL;
    request->sequence = sequence;
    request->view = NULL;
    request->pool = NULL;
    request->reply_override = NULL;
    request->detoured = request->finished = request->fills_hot_cache = false;
    request->ends_retrieval = request->ends_burst = false;

    request->command.key = request->text;
    char *flags = mempcpy(request->text, command->key, command->key_length);
    request->command.flags = flags;
    if (command->flags_length > 0)
        memcpy(flags, command->flags, command->flags_length);

    *(sequence->head ? &sequence->tail->next : &sequence->head) = request;
    sequence->tail = request;
    sequence->length++;
    sequence->unfinished++;
    sequence->unfinished_writes += is_write(request);
    sequence->bytes += size_of(command) + block_footprint(value);
    return request;
}

void sequence_pop(struct sequence *sequence)
{
    struct request *request = sequence->head;
    sequence->head = request->next;
    sequence->length--;
    sequence->bytes -= size_of(&request->command) + block_footprint(request->call.reply);
    block_release(&request->call.reply);
    freelist_give(request, size_of(&request->command));
}

void request_end(struct request *request)
{
    struct sequence *sequence = request->sequence;
    size_t reply_size = block_footprint(request->call.reply);
    sequence->bytes += reply_size - block_footprint(request->call.value);
    sequence->large_reply = MAX(reply_size, sequence->large_reply - sequence->large_reply / 16);
    if (reply_size > SMALL_REPLY)
        sequence->small_hits = 0;
    else if (request->command.traits & TRAIT_READS && !reply_is_miss(request->call.kind))
        sequence->small_hits++;
    sequence->unfinished--;
    sequence->unfinished_writes -= is_write(request);
    sequence->unfinished_detours -= request->detoured;
    if (request->call.value)
        block_release(&request->call.value);
    if (request->view)
        view_release(request->view);
    request->finished = true;
    sequence->on_finished(sequence);
}

static bool share_keys(const struct command *a, const struct command *b)
{
    return a->key_length == 0 || b->key_length == 0 ||
           (a->key_length == b->key_length && memcmp(a->key, b->key, a->key_length) == 0);
}

bool request_must_wait(const struct request *request)
{
    if (request->sequence->unfinished_writes == 0)
        return false;
    for (const struct request *earlier = request->sequence->head; earlier != request;
         earlier = earlier->next)
        if (!earlier->finished && (earlier->detoured || request->detoured) &&
            (is_write(earlier) || is_write(request)) &&
            share_keys(&earlier->command, &request->command))
            return true;
    return false;
}
