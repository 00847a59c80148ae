#include "upgrade/client_state.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/alloc.h"

static_assert(
    VERB_COUNT == 25 && TRAIT_BINARY == 1 << 14 && STAGE_SET_ASIDE == 3 && INTAKE_ENDED == 4 &&
        PROTOCOL_BINARY == 2,
    "these numbers, and the kinds of reply, travel: a change needs a new UPGRADE_STATE_VERSION");

/* Requests point at error replies without owning them. There are only a few different ones. */
static const char *unpack_phrase(struct decoder *in)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static char **phrases;
    static size_t count;
    char *text = decode_text(in);
    if (!text)
        return NULL;
    pthread_mutex_lock(&mutex);
    size_t i = 0;
    while (i < count && strcmp(phrases[i], text) != 0)
        i++;
    if (i == count) {
        phrases = xreallocarray(phrases, count + 1, sizeof *phrases);
        phrases[count++] = xstrdup(text);
    }
    const char *phrase = phrases[i];
    pthread_mutex_unlock(&mutex);
    free(text);
    return phrase;
}

void client_state_pack_block(struct encoder *out, const struct block *block)
{
    encode_number(out, block != NULL);
    if (block)
        encode_bytes(out, (struct span){block->start, block_length(block)});
}

struct block *client_state_unpack_block(struct decoder *in)
{
    if (!decode_at_most(in, 1))
        return NULL;
    struct span bytes = decode_bytes(in);
    return block_copy(bytes.start, bytes.length);
}

static void pack_command(struct encoder *out, const struct command *command)
{
    encode_bytes(out, (struct span){command->key, command->key_length});
    encode_bytes(out, (struct span){command->flags, command->flags_length});
    encode_number(out, command->number);
    encode_number(out, command->client_flags);
    encode_number(out, (uint32_t)command->exptime);
    encode_number(out, command->value_length);
    encode_number(out, command->traits);
    encode_number(out, command->verb);
    encode_number(out, command->quiet);
    encode_number(out, command->base64);
}

static struct command unpack_command(struct decoder *in)
{
    struct span key = decode_bytes(in);
    struct span flags = decode_bytes(in);
    struct command command = {.key = key.start,
                              .key_length = (uint8_t)key.length,
                              .flags = flags.start,
                              .flags_length = (uint16_t)flags.length};
    command.number = decode_number(in);
    command.client_flags = (uint32_t)decode_number(in);
    command.exptime = (int32_t)(uint32_t)decode_number(in);
    command.value_length = (uint32_t)decode_number(in);
    command.traits = (uint16_t)decode_number(in);
    command.verb = (uint8_t)decode_at_most(in, VERB_COUNT - 1);
    command.quiet = decode_number(in);
    command.base64 = decode_number(in);
    return command;
}

static void pack_request(struct encoder *out, const struct request *request, bool binary)
{
    pack_command(out, &request->command);
    client_state_pack_block(out, request->call.value);
    encode_text(out, request->reply_override);
    encode_number(out, request->ends_retrieval);
    if (binary) {
        encode_number(out, request->envelope.opaque);
        encode_number(out, request->envelope.opcode);
        encode_number(out, request->envelope.status);
        client_state_pack_block(out, request->long_key);
    }
    encode_number(out, request->finished);
    if (request->finished) {
        encode_number(out, request->call.kind);
        client_state_pack_block(out, request->call.reply);
    }
    encode_number(out, request->pinned);
    encode_number(out, request->repeated);
    encode_number(out, request->stage);
    if (request->stage == STAGE_SET_ASIDE)
        encode_number(out, request->reply_size);
}

/* With room for the part that has yet to arrive. */
static struct block *unpack_value(struct decoder *in, const struct command *command)
{
    if (!decode_at_most(in, 1))
        return NULL;
    struct span bytes = decode_bytes(in);
    struct block *value = block_new((size_t)command->value_length + 2);
    block_append(&value, bytes.start, bytes.length);
    return value;
}

static void unpack_request(struct decoder *in, struct throttle *throttle, bool binary)
{
    struct command command = unpack_command(in);
    struct request *request =
        request_new(&throttle->sequence, &command, unpack_value(in, &command));
    request->reply_override = unpack_phrase(in);
    request->ends_retrieval = decode_number(in);
    if (binary) {
        request->envelope.opaque = (uint32_t)decode_number(in);
        request->envelope.opcode = (uint8_t)decode_number(in);
        request->envelope.status = (uint8_t)decode_number(in);
        request->long_key = client_state_unpack_block(in);
        throttle->sequence.bytes += block_footprint(request->long_key);
    }
    if (decode_number(in)) {
        request->call.kind = (uint8_t)decode_number(in);
        request->call.reply = client_state_unpack_block(in);
        request_end(request);
    }
    request->pinned = decode_number(in);
    request->repeated = decode_number(in);
    request->stage = (uint8_t)decode_at_most(in, STAGE_SET_ASIDE);
    throttle->rereads.pinned += request->pinned && !request->finished;
    if (request->stage == STAGE_SET_ASIDE) {
        request->reply_size = decode_number(in);
        throttle->rereads.owed++;
    }
}

static void pack_output(struct encoder *out, const struct outbuf *output)
{
    encode_number(out, output->length);
    for (const struct block *block = output->head; block; block = block->next)
        encode_raw(out, (struct span){block->start, block_length(block)});
}

/* In pieces, so that memory comes free as the client reads. */
static void unpack_output(struct decoder *in, struct outbuf *output)
{
    enum { PIECE = (256 << 10) - sizeof(struct block) };
    for (struct span rest = decode_bytes(in); rest.length > 0;) {
        size_t length = rest.length < PIECE ? rest.length : PIECE;
        outbuf_append(output, rest.start, length);
        rest = span_after(rest, length);
    }
}

static void pack_meter(struct encoder *out, const struct meter *meter)
{
    encode_number(out, meter->opened_at);
    encode_number(out, meter->requests);
    encode_number(out, meter->bytes_in);
    encode_number(out, meter->bytes_out);
}

/* Its rates count from now. */
static void unpack_meter(struct decoder *in, struct meter *meter)
{
    meter->opened_at = decode_number(in);
    meter->requests = decode_number(in);
    meter->bytes_in = decode_number(in);
    meter->bytes_out = decode_number(in);
    meter->older = meter->newer =
        (struct meter_mark){clock_now(), meter_bytes(meter), meter->requests};
}

bool client_state_is_ready(const struct client *client)
{
    const struct sequence *sequence = &client->intake.throttle.sequence;
    for (const struct request *request = sequence->head; request; request = request->next)
        if (!request->finished && request->stage != STAGE_UNSENT &&
            request->stage != STAGE_SET_ASIDE)
            return false;
    return true;
}

void client_state_pack(struct encoder *out, const struct client *client)
{
    const struct intake *intake = &client->intake;
    const struct sequence *sequence = &intake->throttle.sequence;
    encode_number(out, intake->protocol);
    encode_number(out, sequence->length);
    for (const struct request *request = sequence->head; request; request = request->next)
        pack_request(out, request, intake->protocol == PROTOCOL_BINARY);
    encode_number(out, intake->state);
    encode_number(out, intake->verb);
    encode_number(out, (uint32_t)intake->exptime);
    encode_number(out, intake->value.missing);
    encode_number(out, intake->remaining);
    encode_number(out, intake->to_swallow);
    encode_number(out, intake->line_end);
    encode_number(out, intake->throttle.answered);
    encode_number(out, intake->throttle.large_reply);
    encode_number(out, client->at_end);
    encode_text(out, client->writer.retrieval_end);
    pack_meter(out, &client->meter);
    client_state_pack_block(out, client->input);
    pack_output(out, &intake->throttle.out);
}

bool client_state_unpack(struct decoder *in, struct client *client)
{
    struct intake *intake = &client->intake;
    const struct sequence *sequence = &intake->throttle.sequence;
    intake->protocol = (uint8_t)decode_at_most(in, PROTOCOL_BINARY);
    for (size_t left = decode_count(in); left > 0; left--)
        unpack_request(in, &intake->throttle, intake->protocol == PROTOCOL_BINARY);
    intake->state = (enum intake_state)decode_at_most(in, INTAKE_ENDED);
    intake->verb = (uint8_t)decode_at_most(in, VERB_COUNT - 1);
    intake->exptime = (int32_t)(uint32_t)decode_number(in);
    size_t missing = decode_number(in);
    if (intake->state == INTAKE_VALUE && sequence->head)
        intake->value = (struct inflow){sequence->tail->call.value, missing};
    intake->remaining = decode_number(in);
    intake->to_swallow = decode_number(in);
    intake->line_end = decode_number(in);
    intake->throttle.answered = decode_number(in);
    intake->throttle.large_reply = decode_number(in);
    client->at_end = decode_number(in);
    client->writer.retrieval_end = unpack_phrase(in);
    unpack_meter(in, &client->meter);
    client->input = client_state_unpack_block(in);
    unpack_output(in, &intake->throttle.out);
    intake->paused = true; /* so that what it brought is taken in before the socket is read */
    client->overdue = true;
    loop_defer(&client->service);
    return !in->failed;
}
