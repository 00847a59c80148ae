#include "client/intake.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/log.h"
#include "client/local.h"
#include "protocol/packet.h"
#include "protocol/parse.h"
#include "route/answer.h"
#include "route/listing.h"
#include "route/route.h"
#include "trace/trace.h"

static_assert((int)COUNTER_GET == (int)VERB_GET && (int)COUNTER_QUIT == (int)VERB_QUIT,
              "a verb is its own counter");

/* A binary request's envelope is filled in only after it has been submitted. */
static enum verb verb_asked(const struct intake *intake, const struct request *request)
{
    if (intake->protocol != PROTOCOL_BINARY)
        return request->command.verb;
    return request == intake->throttle.sequence.tail ? intake->verb
                                                     : opcodes[request->envelope.opcode].verb;
}

static void on_watched(const struct request *request, const char *reply)
{
    if (request->command.verb == VERB_MN)
        return; /* a blank from answer(), which knows more */
    const struct intake *intake = CONTAINER_OF(request->sequence, struct intake, throttle.sequence);
    trace_note_request(&(struct ended_request){&intake->peer, &request->command,
                                               verb_asked(intake, request), reply ? NULL : request,
                                               reply});
}

static void trace_answer(const struct intake *intake, const struct command *command,
                         const char *reply)
{
    bool is_unknown = command->verb == VERB_GET && command->traits == 0;
    enum verb asked = intake->protocol == PROTOCOL_BINARY ? intake->verb : command->verb;
    trace_note_request(&(struct ended_request){&intake->peer, command,
                                               is_unknown ? VERB_COUNT : asked, NULL, reply});
}

void intake_init(struct intake *intake, struct peer peer, uint32_t space,
                 void (*on_finished)(struct request *request))
{
    *intake = (struct intake){.throttle.sequence = {.counters = counters_for_space(space),
                                                    .space = space,
                                                    .on_finished = on_finished,
                                                    .on_watched = on_watched,
                                                    .requester.peer = &intake->peer},
                              .allowance = SIZE_MAX,
                              .peer = peer};
}

static void submit_newest(struct intake *intake)
{
    if (!throttle_submit(&intake->throttle))
        intake->state = INTAKE_STALLED;
    else
        intake->state = intake->line_end > 0 ? INTAKE_KEYS : INTAKE_LINE;
}

/* The reply is silenced as `command` asks, but stands alone even if that is a retrieval. */
static void answer(struct intake *intake, const struct command *command, const char *reply)
{
    struct command blank = {.key = "", .quiet = command->quiet, .verb = VERB_MN};
    blank.traits = command->traits & TRAIT_META;
    trace_answer(intake, command, reply);
    request_answer(request_new(&intake->throttle.sequence, &blank, NULL), reply);
}

static void refuse_client(struct intake *intake, enum counter reason, const char *reply)
{
    count_one(reason);
    if (reply)
        answer(intake, &(struct command){0}, reply);
    intake->end_cause = "it has broken the protocol";
    intake->state = INTAKE_ENDED;
}

/* How many bytes the client sends for the value. */
static size_t sent_length(const struct command *command)
{
    return (size_t)command->value_length + (command->traits & TRAIT_BINARY ? 0 : 2);
}

/* As in memcached, a `set` that is refused for its size does not leave the old value behind. */
static void refuse_value(struct intake *intake, const struct command *command, enum verb asked)
{
    const char *reply = "SERVER_ERROR object too large for cache\r\n";
    count_one(COUNTER_TOO_LARGE);
    intake->to_swallow = sent_length(command);
    if (asked != VERB_SET && asked != VERB_MS) {
        answer(intake, command, reply);
        return;
    }
    trace_answer(intake, command, reply);
    bool meta = asked == VERB_MS || command->base64;
    struct command removal =
        command_make(meta ? VERB_MD : VERB_DELETE, command->key, command->key_length, "");
    removal.quiet = command->quiet;
    request_new(&intake->throttle.sequence, &removal, NULL)->reply_override = reply;
    submit_newest(intake);
}

static bool is_too_large(const struct command *command)
{
    return command->value_length > current_view->layout->config->max_value_size;
}

/* These lists are long, and cannot be set aside as a value can. So they wait their turn. */
static bool must_wait_to_list(const struct intake *intake, const struct parsed *parsed)
{
    const struct throttle *throttle = &intake->throttle;
    struct span arguments = parsed->arguments;
    return (listing_is_streamed(&parsed->command) ||
            span_is(span_next_word(&arguments), "conns")) &&
           (throttle->sequence.head || outbuf_footprint(&throttle->out) >= PRESSURE_FLOOR);
}

/* Pauses the intake if the client is over a limit. It charges the request, so it comes last. */
__attribute__((noinline)) static bool is_held_back(struct intake *intake,
                                                   const struct command *command, size_t length)
{
    struct arrival arrival = {command, length, .is_last = intake->allowance != SIZE_MAX};
    if (!intake->limiter)
        intake->limiter = limiter_new(intake->resume);
    intake->paused = !limiter_admit(intake->limiter, &intake->throttle, arrival);
    if (intake->paused && !intake->throttle.sequence.head) /* it may have had one for a long line */
        pressure_end_turn(&intake->throttle.account);
    return intake->paused;
}

/* For a line or packet of `length` bytes that is no request, or no valid one. */
static inline bool admit_junk(struct intake *intake, size_t length)
{
    return !current_view->rules || !is_held_back(intake, &(struct command){.key = ""}, length);
}

/* Pauses the intake if the command's value or its reply has to wait for memory, or for a limit. */
static inline bool admit(struct intake *intake, const struct parsed *parsed, size_t length)
{
    const struct command *command = &parsed->command;
    if (command->traits & TRAIT_VALUE)
        intake->paused = !is_too_large(command) &&
                         !throttle_admit_value(&intake->throttle, command->value_length);
    else
        intake->paused = command->verb == VERB_STATS && must_wait_to_list(intake, parsed);
    if (intake->paused || !current_view->rules)
        return !intake->paused;
    return !is_held_back(intake, command,
                         length + (command->traits & TRAIT_VALUE ? sent_length(command) : 0));
}

/* `asked` is the verb that the client used, which for a binary one is not the command's. */
static void begin_command(struct intake *intake, const struct command *command, enum verb asked)
{
    if (!(command->traits & TRAIT_VALUE)) {
        request_new(&intake->throttle.sequence, command, NULL);
        submit_newest(intake);
    } else if (is_too_large(command)) {
        refuse_value(intake, command, asked);
    } else {
        intake->value =
            (struct inflow){block_new((size_t)command->value_length + 2), sent_length(command)};
        intake->state = INTAKE_VALUE;
        request_new(&intake->throttle.sequence, command, intake->value.block);
    }
}

static void begin_keyless(struct intake *intake, struct parsed *parsed)
{
    const char *reply = local_reply(parsed, current_view->layout->config);
    if (reply) {
        answer(intake, &parsed->command, reply);
    } else if (parsed->command.verb == VERB_QUIT) {
        intake->end_cause = "it has quit";
        intake->state = INTAKE_ENDED;
    } else {
        begin_command(intake, &parsed->command, parsed->command.verb);
    }
}

/* `config` is no verb, since memcached itself lacks it. */
static void answer_unparsed(struct intake *intake, const struct parsed *parsed, struct span line)
{
    char *reply = local_cluster_reply(line, intake->socket, intake->destination);
    if (!reply)
        count_one(COUNTER_BAD_REQUEST);
    answer(intake, &parsed->command, reply ? reply : parsed->error);
    free(reply);
    if (parsed->swallow)
        intake->to_swallow = sent_length(&parsed->command);
}

static void await_line_end(struct intake *intake, struct span input)
{
    intake->searched = input.length;
    if (input.length > LINE_LIMIT && input.length > parse_line_limit(input)) {
        log_limited("closing a client (%s) whose line is over %zu bytes long",
                    peer_name(&intake->peer).text, parse_line_limit(input));
        refuse_client(intake, COUNTER_DROPPED_LINE_LENGTH, "CLIENT_ERROR line too long\r\n");
    } else {
        intake->paused = !throttle_admit_line(&intake->throttle, input.length);
    }
}

static size_t take_line(struct intake *intake, struct span input)
{
    const char *newline =
        memchr(input.start + intake->searched, '\n', input.length - intake->searched);
    if (!newline) {
        await_line_end(intake, input);
        return 0;
    }
    intake->searched = 0;
    size_t length = (size_t)(newline + 1 - input.start);

    struct parsed parsed;
    const struct command *command = &parsed.command;
    struct span line = {input.start, length - 1};
    parse_line(&parsed, line);
    bool is_dump = parsed.error && local_parse_dump(&parsed, span_without_cr(line));
    if (parsed.foreign) {
        log_limited("closing a client (%s) that speaks HTTP: the admin port is for that",
                    peer_name(&intake->peer).text);
        refuse_client(intake, COUNTER_DROPPED_PROTOCOL, NULL);
    } else if (parsed.error) {
        if (!admit_junk(intake, length + (parsed.swallow ? sent_length(command) : 0)))
            return 0;
        answer_unparsed(intake, &parsed, span_without_cr(line));
    } else if (command->traits & TRAIT_RETRIEVAL && parsed.arguments.length == 0) {
        if (!admit_junk(intake, length))
            return 0;
        answer(intake, command, "END\r\n");
    } else if (command->traits & TRAIT_RETRIEVAL) {
        size_t before_keys = (size_t)(parsed.arguments.start - input.start);
        intake->state = INTAKE_KEYS;
        intake->verb = command->verb;
        intake->exptime = command->exptime;
        intake->remaining = parsed.arguments.length;
        intake->line_end = length - before_keys - parsed.arguments.length;
        return before_keys;
    } else if (!admit(intake, &parsed, length)) {
        return 0;
    } else {
        count_in(intake->throttle.sequence.counters, (enum counter)command->verb, 1);
        if (command->key_length > 0 || is_dump)
            begin_command(intake, command, command->verb);
        else
            begin_keyless(intake, &parsed);
    }
    return length;
}

/* A client that pipelines most likely goes on with a `get` of one key. */
static void expect_get(const struct intake *intake, struct span input)
{
    if (!span_starts_with(input, "get "))
        return;
    input = span_after(input, strlen("get "));
    const char *end = memchr(input.start, '\r', MIN(input.length, KEY_MAX));
    if (end)
        route_expect(intake->throttle.sequence.space,
                     (struct span){input.start, (size_t)(end - input.start)});
}

static size_t take_key(struct intake *intake, struct span input)
{
    struct span keys = {input.start, intake->remaining};
    struct span key = span_next_word(&keys);
    struct command command = {.key = key.start,
                              .key_length = (uint8_t)key.length,
                              .exptime = intake->exptime,
                              .traits = verbs[intake->verb].traits,
                              .verb = intake->verb};
    if (current_view->rules && is_held_back(intake, &command, key.length + 1))
        return 0;
    count_one((enum counter)intake->verb);
    struct request *request = request_new(&intake->throttle.sequence, &command, NULL);

    size_t taken = intake->remaining - keys.length;
    intake->remaining = keys.length;
    if (keys.length == 0) {
        request->ends_retrieval = true;
        taken += intake->line_end;
        intake->line_end = 0;
        expect_get(intake, span_after(input, taken));
    } else {
        route_expect(intake->throttle.sequence.space, span_next_word(&keys));
    }
    submit_newest(intake);
    return taken;
}

static void end_value_if_whole(struct intake *intake)
{
    if (intake->value.missing > 0)
        return;
    if (intake->protocol == PROTOCOL_BINARY)
        block_append(&intake->value.block, "\r\n", 2);
    if (inflow_is_terminated(&intake->value)) {
        submit_newest(intake);
        return;
    }
    count_one(COUNTER_BAD_REQUEST);
    request_answer(intake->throttle.sequence.tail, "CLIENT_ERROR bad data chunk\r\n");
    intake->state = INTAKE_LINE;
}

/* Every packet makes exactly one request, which is the newest by now. */
static void address_newest(struct intake *intake, const struct packet *packet)
{
    struct sequence *sequence = &intake->throttle.sequence;
    struct request *request = sequence->tail;
    request->envelope = packet->envelope;
    request->long_key = NULL;
    if (packet->folded && opcodes[packet->envelope.opcode].returns_key) {
        request->long_key = block_copy(packet->key.start, packet->key.length);
        sequence->bytes += block_footprint(request->long_key);
    }
}

/* The status is in the packet's envelope. */
static void refuse_packet(struct intake *intake, const struct packet *packet)
{
    answer(intake, &(struct command){0}, ERROR_UNKNOWN_COMMAND);
    address_newest(intake, packet);
}

static size_t begin_packet(struct intake *intake, struct packet *packet)
{
    const struct command *command = &packet->parsed.command;
    enum verb asked = opcodes[packet->envelope.opcode].verb;
    if (!admit(intake, &packet->parsed, packet->length))
        return 0;
    intake->verb = (uint8_t)asked;
    count_in(intake->throttle.sequence.counters, (enum counter)asked, 1);
    if (asked == VERB_QUIT)
        answer(intake, command, "OK\r\n");
    if (command->key_length > 0)
        begin_command(intake, command, asked);
    else
        begin_keyless(intake, &packet->parsed);
    address_newest(intake, packet);
    if (intake->state == INTAKE_VALUE)
        end_value_if_whole(intake);
    return packet->length;
}

/* Kept out of line, so that text clients do not pay for its stack frame. */
__attribute__((noinline)) static size_t take_packet(struct intake *intake, struct span input)
{
    struct packet packet;
    switch (packet_parse(&packet, input)) {
    case PACKET_COMMAND:
        return begin_packet(intake, &packet);
    case PACKET_UNKNOWN:
        if (!admit_junk(intake, packet.length + packet.value_length))
            return 0;
        count_one(COUNTER_BAD_REQUEST);
        refuse_packet(intake, &packet);
        intake->to_swallow = packet.value_length;
        return packet.length;
    case PACKET_MALFORMED:
        log_limited("closing a binary client (%s) whose request with opcode 0x%02x has lengths "
                    "that are not valid for it",
                    peer_name(&intake->peer).text, packet.envelope.opcode);
        refuse_packet(intake, &packet);
        refuse_client(intake, COUNTER_DROPPED_PROTOCOL, NULL);
        return 0;
    case PACKET_FOREIGN:
        log_limited("closing a binary client (%s) whose request does not start with the magic byte",
                    peer_name(&intake->peer).text);
        refuse_client(intake, COUNTER_DROPPED_PROTOCOL, NULL);
        return 0;
    default:
        return 0;
    }
}

static void spend(struct intake *intake, size_t length)
{
    if (intake->allowance != SIZE_MAX)
        intake->allowance -= MIN(intake->allowance, length);
}

void intake_note_filled(struct intake *intake, size_t length)
{
    spend(intake, length);
    end_value_if_whole(intake);
}

/* Returns 0 when it can go no further. */
static size_t take_next(struct intake *intake, struct span input, struct headroom headroom)
{
    if (intake->state == INTAKE_VALUE) {
        size_t length = inflow_take(&intake->value, input.start, input.length);
        end_value_if_whole(intake);
        return length;
    }
    if (intake->to_swallow > 0) {
        size_t length = MIN(input.length, intake->to_swallow);
        intake->to_swallow -= length;
        return length;
    }
    intake->paused = !throttle_has_room(&intake->throttle, headroom);
    if (intake->paused)
        return 0;
    if (intake->state == INTAKE_KEYS)
        return take_key(intake, input);
    if (intake->protocol == PROTOCOL_UNKNOWN)
        intake->protocol = (uint8_t)*input.start == MAGIC_REQUEST ? PROTOCOL_BINARY : PROTOCOL_TEXT;
    return intake->protocol == PROTOCOL_TEXT ? take_line(intake, input)
                                             : take_packet(intake, input);
}

size_t intake_feed(struct intake *intake, struct span input)
{
    if (intake->state == INTAKE_STALLED)
        submit_newest(intake);
    if (!intake->paused && !intake->throttle.sequence.head)
        throttle_begin_burst(&intake->throttle);
    intake->paused = false;
    struct headroom headroom = throttle_headroom(&intake->throttle);
    size_t taken = 0;
    while (intake->state != INTAKE_STALLED && intake->state != INTAKE_ENDED) {
        if (taken >= intake->allowance && intake->state == INTAKE_LINE) {
            intake->state = INTAKE_ENDED;
            break;
        }
        size_t length =
            taken < input.length ? take_next(intake, span_after(input, taken), headroom) : 0;
        if (length == 0)
            break;
        taken += length;
    }
    intake->paused |= intake->state == INTAKE_STALLED;
    spend(intake, taken);
    return taken;
}

void intake_end(struct intake *intake)
{
    if (intake->state == INTAKE_VALUE || intake->state == INTAKE_STALLED)
        request_answer(intake->throttle.sequence.tail, "");
    limiter_stop(intake->limiter);
    intake->value = (struct inflow){0};
    intake->state = INTAKE_ENDED;
    intake->paused = false;
}
