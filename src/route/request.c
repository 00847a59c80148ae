#include "route/request.h"

#include "base/alloc.h"
#include "base/freelist.h"

static size_t size_of(const struct command *command)
{
    return sizeof(struct request) + command->key_length + command->flags_length;
}

/* `stats` counts as one, so that it sees the client's earlier writes. */
static bool is_write(const struct request *request)
{
    return request->command.traits & TRAIT_WRITES || request->command.verb == VERB_STATS;
}

static bool is_read(const struct request *request)
{
    return request->command.traits & TRAIT_READS;
}

static inline void open_request(struct request *request, struct block *value)
{
    clear_small(&request->call, sizeof request->call);
    request->call.command = &request->command;
    request->call.value = value;
    request->view = NULL;
    request->pool = NULL;
    request->reply_override = NULL;
    request->is_multistep = request->finished = request->fills_hot_cache = false;
    request->sequence->unfinished++;
    request->sequence->unfinished_reads += is_read(request);
    request->sequence->unfinished_writes += is_write(request);
}

struct request *request_new(struct sequence *sequence, const struct command *command,
                            struct block *value)
{
    struct request *request = freelist_take(size_of(command));
    request->command = *command;
    request->command.space = sequence->space;
    request->next = NULL;
    request->sequence = sequence;
    request->ends_retrieval = request->ends_burst = request->pinned = request->repeated = false;
    request->stage = STAGE_UNSENT;
    open_request(request, value);

    request->command.key = request->text;
    char *flags = mempcpy(request->text, command->key, command->key_length);
    request->command.flags = flags;
    if (command->flags_length > 0)
        memcpy(flags, command->flags, command->flags_length);

    *(sequence->head ? &sequence->tail->next : &sequence->head) = request;
    sequence->tail = request;
    sequence->length++;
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
    sequence->bytes += block_footprint(request->call.reply) - block_footprint(request->call.value);
    sequence->unfinished--;
    sequence->unfinished_reads -= is_read(request);
    sequence->unfinished_writes -= is_write(request);
    sequence->unfinished_multistep -= request->is_multistep;
    if (request->call.value)
        block_release(&request->call.value);
    if (request->view)
        view_release(request->view);
    request->finished = true;
    sequence->on_finished(request);
}

void request_reopen(struct request *request)
{
    request->reply_size = block_footprint(request->call.reply);
    request->sequence->bytes -= request->reply_size;
    block_release(&request->call.reply);
    request->repeated = true;
    open_request(request, NULL);
}

/* Meta reads of a key keep their order too, since only the first wins the right to refill. */
static bool conflict(const struct request *earlier, const struct request *later)
{
    return (is_write(earlier) || is_write(later) ||
            earlier->command.traits & later->command.traits & TRAIT_META) &&
           request_shares_key(earlier, later);
}

bool request_must_wait(const struct request *request)
{
    if (request->sequence->unfinished_writes == 0 && !(request->command.traits & TRAIT_META))
        return false;
    for (const struct request *earlier = request->sequence->head; earlier != request;
         earlier = earlier->next)
        if (!earlier->finished && (earlier->is_multistep || request->is_multistep) &&
            conflict(earlier, request))
            return true;
    return false;
}
