#include "client/reply_writer.h"

#include "protocol/response.h"

static inline void write_text(struct reply_writer *writer, struct outbuf *out,
                              const struct request *request)
{
    if (request->call.reply)
        outbuf_append_block(out, request->call.reply);
    if (request->reply_override && request->command.traits & TRAIT_RETRIEVAL)
        writer->retrieval_end = request->reply_override;
    if (!request->ends_retrieval)
        return;
    if (writer->retrieval_end)
        outbuf_append_text(out, writer->retrieval_end);
    else
        outbuf_append_text(out, "END\r\n");
    writer->retrieval_end = NULL;
}

static inline void write_binary(struct outbuf *out, struct request *request)
{
    const struct envelope *envelope = &request->envelope;
    const struct command *command = &request->command;
    const struct call *call = &request->call;
    const char *override = request->reply_override;
    struct span key = command_key(command);
    if (envelope->status)
        response_write_error(out, envelope, envelope->status);
    else if (override)
        response_write_text(out, envelope, (struct span){override, strlen(override)});
    else if (command->traits & TRAIT_BINARY && !reply_is_error(call->kind))
        response_write_packed(out, envelope,
                              request->long_key ? block_span(request->long_key) : key, call->kind,
                              call->reply);
    else if (call->reply)
        response_write_text(out, envelope, block_span(call->reply));

    if (request->long_key) {
        request->sequence->bytes -= block_footprint(request->long_key);
        block_release(&request->long_key);
    }
}

bool reply_writer_collect(struct reply_writer *writer, struct intake *intake)
{
    struct throttle *throttle = &intake->throttle;
    bool binary = intake->protocol == PROTOCOL_BINARY;
    struct sequence *sequence = &throttle->sequence;
    bool burst_ended = false;
    for (struct request *request; (request = sequence->head) && request->finished;) {
        if (request->next) {
            freelist_prefetch(request->next->call.reply);
            freelist_prefetch(request->next->next);
        }
        if (binary)
            write_binary(&throttle->out, request);
        else
            write_text(writer, &throttle->out, request);
        burst_ended |= request->ends_burst;
        sequence_pop(sequence);
    }
    return burst_ended || !sequence->head;
}
