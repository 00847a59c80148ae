#include "upgrade/client_state.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>

#include "route/fleet_stats.h"

static const struct codes stored_verbs =
    CODES(VERB_GET, VERB_GETS, VERB_GAT, VERB_GATS, VERB_SET, VERB_ADD, VERB_REPLACE, VERB_APPEND,
          VERB_PREPEND, VERB_CAS, VERB_DELETE, VERB_INCR, VERB_DECR, VERB_TOUCH, VERB_MG, VERB_MS,
          VERB_MD, VERB_MA, VERB_ME, VERB_MN, VERB_FLUSH_ALL, VERB_VERSION, VERB_VERBOSITY,
          VERB_STATS, VERB_QUIT);
static const struct codes trait_bits =
    CODES(TRAIT_RETRIEVAL, TRAIT_META, TRAIT_VALUE, TRAIT_READS, TRAIT_WRITES, TRAIT_REPEATABLE,
          TRAIT_OVERWRITES, TRAIT_DELETES, TRAIT_ONLY_CREATES, TRAIT_COMPARES, TRAIT_VERSIONED,
          TRAIT_CACHEABLE, TRAIT_FENCED, TRAIT_NEWER, TRAIT_BINARY);
static const struct codes reply_kinds =
    CODES(REPLY_VALUE, REPLY_END, REPLY_STORED, REPLY_NOT_STORED, REPLY_EXISTS, REPLY_NOT_FOUND,
          REPLY_DELETED, REPLY_TOUCHED, REPLY_OK, REPLY_NUMBER, REPLY_VERSION, REPLY_STAT, REPLY_VA,
          REPLY_HD, REPLY_EN, REPLY_NS, REPLY_EX, REPLY_NF, REPLY_ME, REPLY_MN, REPLY_CLIENT_ERROR,
          REPLY_SERVER_ERROR);
static const struct codes topics =
    CODES(TOPIC_GENERAL, TOPIC_SETTINGS, TOPIC_ITEMS, TOPIC_SLABS, TOPIC_CACHEDUMP, TOPIC_CONNS,
          TOPIC_METADUMP, TOPIC_MGDUMP, TOPIC_RESET);
static const struct codes stages = CODES(STAGE_UNSENT, STAGE_SENT, STAGE_OUTDATED, STAGE_SET_ASIDE);
static const struct codes protocols = CODES(PROTOCOL_UNKNOWN, PROTOCOL_TEXT, PROTOCOL_BINARY);
static const struct codes intake_states =
    CODES(INTAKE_LINE, INTAKE_KEYS, INTAKE_VALUE, INTAKE_STALLED, INTAKE_ENDED);

static_assert(VERB_COUNT == 25, "a new verb needs a code");

/* Requests point at error replies without owning them. There are only a few different ones. */
static void phrase_field(struct fields f, const char **phrase)
{
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    static char **phrases;
    static size_t count;

    TEXT_FIELD(f, *phrase);
    if (f.out || !*phrase)
        return;
    char *text = (char *)*phrase;
    pthread_mutex_lock(&mutex);
    size_t i = 0;
    while (i < count && strcmp(phrases[i], text) != 0)
        i++;
    if (i == count) {
        phrases = xreallocarray(phrases, count + 1, sizeof *phrases);
        phrases[count++] = xstrdup(text);
    }
    *phrase = phrases[i];
    pthread_mutex_unlock(&mutex);
    free(text);
}

void block_field(struct fields f, struct block **block, size_t capacity)
{
    bool is_there = f.out && *block;
    struct span bytes =
        is_there ? (struct span){(*block)->start, block_length(*block)} : (struct span){0};
    FIELD(f, is_there);
    if (is_there)
        span_field(f, &bytes);
    if (f.in && (*block = is_there ? block_new(capacity) : NULL))
        block_append(block, bytes.start, bytes.length);
}

static void traits_field(struct fields f, uint16_t *traits)
{
    uint64_t stored = 0;
    for (size_t i = 0; i < trait_bits.count; i++)
        stored |= *traits & trait_bits.values[i] ? 1U << i : 0;
    FIELD(f, stored);
    for (size_t i = 0; i < trait_bits.count; i++)
        *traits |= stored >> i & 1 ? trait_bits.values[i] : 0;
}

/* The number of a `stats` command is its topic. */
static void command_fields(struct fields f, struct command *command)
{
    struct span key = {command->key, command->key_length};
    struct span flags = {command->flags, command->flags_length};
    uint64_t number =
        command->verb == VERB_STATS ? code_of(topics, command->number) : command->number;
    span_field(f, &key);
    span_field(f, &flags);
    FIELD(f, number);
    FIELD(f, command->client_flags);
    FIELD(f, command->exptime);
    FIELD(f, command->value_length);
    traits_field(f, &command->traits);
    ENUM_FIELD(f, command->verb, stored_verbs);
    FIELD(f, command->quiet);
    FIELD(f, command->base64);
    command->key = key.start;
    command->key_length = (uint8_t)key.length;
    command->flags = flags.start;
    command->flags_length = (uint16_t)flags.length;
    command->number = command->verb == VERB_STATS ? topics.values[number % topics.count] : number;
}

/* When it reads, `request` is NULL, and it adds one to the sequence. */
static void request_fields(struct fields f, struct intake *intake, struct request *request)
{
    struct throttle *throttle = &intake->throttle;
    struct command command = request ? request->command : (struct command){0};
    struct block *value = request ? request->call.value : NULL;
    command_fields(f, &command);
    block_field(f, &value, (size_t)command.value_length + 2); /* some may be yet to arrive */
    if (!request)
        request = request_new(&throttle->sequence, &command, value);
    phrase_field(f, &request->reply_override);
    FIELD(f, request->ends_retrieval);
    if (intake->protocol == PROTOCOL_BINARY) {
        FIELD(f, request->envelope.opaque);
        FIELD(f, request->envelope.opcode);
        FIELD(f, request->envelope.status);
        block_field(f, &request->long_key, 0);
        throttle->sequence.bytes += f.in ? block_footprint(request->long_key) : 0;
    }
    bool finished = request->finished;
    FIELD(f, finished);
    if (finished) {
        ENUM_FIELD(f, request->call.kind, reply_kinds);
        block_field(f, &request->call.reply, 0);
        if (f.in)
            request_end(request);
    }
    FIELD(f, request->pinned);
    FIELD(f, request->repeated);
    ENUM_FIELD(f, request->stage, stages);
    if (request->stage == STAGE_SET_ASIDE)
        FIELD(f, request->reply_size);
    throttle->rereads.pinned += f.in && request->pinned && !finished;
    throttle->rereads.owed += f.in && request->stage == STAGE_SET_ASIDE;
}

/* It is read in pieces, so that memory comes free as the client takes it. */
static void output_field(struct fields f, struct outbuf *output)
{
    enum { PIECE = (256 << 10) - sizeof(struct block) };
    if (f.out) {
        encode_number(f.out, output->length);
        for (const struct block *block = output->head; block; block = block->next)
            encode_raw(f.out, (struct span){block->start, block_length(block)});
        return;
    }
    for (struct span rest = decode_bytes(f.in); rest.length > 0;) {
        size_t length = rest.length < PIECE ? rest.length : PIECE;
        outbuf_append(output, rest.start, length);
        rest = span_after(rest, length);
    }
}

/* Its rates count from now. */
static void meter_fields(struct fields f, struct meter *meter)
{
    FIELD(f, meter->opened_at);
    FIELD(f, meter->requests);
    FIELD(f, meter->bytes_in);
    FIELD(f, meter->bytes_out);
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

void client_state_fields(struct fields f, struct client *client)
{
    struct intake *intake = &client->intake;
    struct sequence *sequence = &intake->throttle.sequence;
    ENUM_FIELD(f, intake->protocol, protocols);
    struct request *request = sequence->head;
    for (size_t left = count_field(f, sequence->length); left > 0; left--) {
        request_fields(f, intake, request);
        request = request ? request->next : NULL;
    }
    ENUM_FIELD(f, intake->state, intake_states);
    ENUM_FIELD(f, intake->verb, stored_verbs);
    FIELD(f, intake->exptime);
    size_t missing = intake->value.missing;
    FIELD(f, missing);
    if (intake->state == INTAKE_VALUE && sequence->head)
        intake->value = (struct inflow){sequence->tail->call.value, missing};
    FIELD(f, intake->remaining);
    FIELD(f, intake->to_swallow);
    FIELD(f, intake->line_end);
    FIELD(f, intake->throttle.answered);
    FIELD(f, intake->throttle.large_reply);
    FIELD(f, client->at_end);
    phrase_field(f, &client->writer.retrieval_end);
    meter_fields(f, &client->meter);
    block_field(f, &client->input, 0);
    output_field(f, &intake->throttle.out);
    if (f.in && f.in->rest.length == 0) /* version 1 ends here */
        return;
    struct misswait wait = client->misswait ? *client->misswait : (struct misswait){0};
    FIELD(f, wait.waiter.id);
    FIELD(f, wait.since);
    if (f.in && wait.waiter.id) {
        client->misswait = misswait_new(&client->service);
        client->misswait->waiter.id = wait.waiter.id;
        client->misswait->since = wait.since;
    }
}
