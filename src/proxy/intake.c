#include "proxy/intake.h"

#include <assert.h>
#include <sys/param.h>

#include "base/log.h"
#include "protocol/parse.h"
#include "proxy/local.h"
#include "route/answer.h"

enum { BINARY_MAGIC = 0x80 };

static_assert((int)COUNTER_GET == (int)VERB_GET && (int)COUNTER_QUIT == (int)VERB_QUIT,
              "a verb is its own counter");

void intake_init(struct intake *intake, void (*on_finished)(struct request *request))
{
    *intake = (struct intake){.throttle.sequence.on_finished = on_finished, .allowance = SIZE_MAX};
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
    request_answer(request_new(&intake->throttle.sequence, &blank, NULL), reply);
}

static void refuse_client(struct intake *intake, enum counter reason, const char *reply)
{
    count_one(reason);
    if (reply)
        answer(intake, &(struct command){0}, reply);
    intake->state = INTAKE_ENDED;
}

static void swallow(struct intake *intake, const struct command *command)
{
    intake->to_swallow = (size_t)command->value_length + 2;
}

/* As in memcached, a `set` that is refused for its size does not leave the old value behind. */
static void refuse_value(struct intake *intake, const struct command *command)
{
    const char *reply = "SERVER_ERROR object too large for cache\r\n";
    count_one(COUNTER_TOO_LARGE);
    swallow(intake, command);
    if (command->verb != VERB_SET && command->verb != VERB_MS) {
        answer(intake, command, reply);
        return;
    }
    bool meta = command->traits & TRAIT_META;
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

static void begin_command(struct intake *intake, const struct command *command)
{
    if (!(command->traits & TRAIT_VALUE)) {
        request_new(&intake->throttle.sequence, command, NULL);
        submit_newest(intake);
    } else if (is_too_large(command)) {
        refuse_value(intake, command);
    } else {
        size_t length = (size_t)command->value_length + 2;
        intake->value = (struct inflow){block_new(length), length};
        intake->state = INTAKE_VALUE;
        request_new(&intake->throttle.sequence, command, intake->value.block);
    }
}

static void begin_keyless(struct intake *intake, struct parsed *parsed)
{
    const char *reply = local_reply(parsed, current_view->layout->config);
    if (reply)
        answer(intake, &parsed->command, reply);
    else if (parsed->command.verb == VERB_QUIT)
        intake->state = INTAKE_ENDED;
    else
        begin_command(intake, &parsed->command);
}

static void await_line_end(struct intake *intake, struct span input)
{
    intake->searched = input.length;
    if (input.length > LINE_LIMIT && input.length > parse_line_limit(input)) {
        log_limited("closing a client whose line is over %zu bytes long", parse_line_limit(input));
        refuse_client(intake, COUNTER_DROPPED_LINE_LENGTH, "CLIENT_ERROR line too long\r\n");
    } else {
        intake->paused = !throttle_admit_line(&intake->throttle, input.length);
    }
}

static size_t take_line(struct intake *intake, struct span input)
{
    if (!intake->begun && (unsigned char)*input.start == BINARY_MAGIC) {
        log_limited("closing a client that speaks the binary protocol: set it to use the text "
                    "(ASCII) or meta protocol");
        refuse_client(intake, COUNTER_DROPPED_PROTOCOL, NULL);
        return 0;
    }
    intake->begun = true;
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
    parse_line(&parsed, (struct span){input.start, length - 1});
    if (parsed.foreign) {
        log_limited("closing a client that speaks HTTP: the admin port is for that");
        refuse_client(intake, COUNTER_DROPPED_PROTOCOL, NULL);
    } else if (parsed.error) {
        count_one(COUNTER_BAD_REQUEST);
        answer(intake, command, parsed.error);
        if (parsed.swallow)
            swallow(intake, command);
    } else if (command->traits & TRAIT_RETRIEVAL && parsed.arguments.length == 0) {
        answer(intake, command, "END\r\n");
    } else if (command->traits & TRAIT_RETRIEVAL) {
        size_t before_keys = (size_t)(parsed.arguments.start - input.start);
        intake->state = INTAKE_KEYS;
        intake->verb = command->verb;
        intake->exptime = command->exptime;
        intake->remaining = parsed.arguments.length;
        intake->line_end = length - before_keys - parsed.arguments.length;
        return before_keys;
    } else if (command->traits & TRAIT_VALUE && !is_too_large(command) &&
               !throttle_admit_value(&intake->throttle, command->value_length)) {
        intake->paused = true;
        return 0;
    } else {
        count_in(intake->throttle.sequence.counters, (enum counter)command->verb, 1);
        if (command->key_length > 0)
            begin_command(intake, command);
        else
            begin_keyless(intake, &parsed);
    }
    return length;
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
    count_one((enum counter)intake->verb);
    struct request *request = request_new(&intake->throttle.sequence, &command, NULL);

    size_t taken = intake->remaining - keys.length;
    intake->remaining = keys.length;
    if (keys.length == 0) {
        request->ends_retrieval = true;
        taken += intake->line_end;
        intake->line_end = 0;
    }
    submit_newest(intake);
    return taken;
}

static void end_value_if_whole(struct intake *intake)
{
    if (intake->value.missing > 0)
        return;
    if (inflow_is_terminated(&intake->value)) {
        submit_newest(intake);
        return;
    }
    count_one(COUNTER_BAD_REQUEST);
    request_answer(intake->throttle.sequence.tail, "CLIENT_ERROR bad data chunk\r\n");
    intake->state = INTAKE_LINE;
}

static size_t take_value(struct intake *intake, struct span input)
{
    size_t length = inflow_take(&intake->value, input.start, input.length);
    end_value_if_whole(intake);
    return length;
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

static size_t take_swallowed(struct intake *intake, struct span input)
{
    size_t length = MIN(input.length, intake->to_swallow);
    intake->to_swallow -= length;
    return length;
}

/* Returns 0 when it can go no further. */
static size_t take_next(struct intake *intake, struct span input, struct headroom headroom)
{
    if (intake->state == INTAKE_VALUE)
        return take_value(intake, input);
    if (intake->to_swallow > 0)
        return take_swallowed(intake, input);
    intake->paused = !throttle_has_room(&intake->throttle, headroom);
    if (intake->paused)
        return 0;
    return intake->state == INTAKE_KEYS ? take_key(intake, input) : take_line(intake, input);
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
    intake->value = (struct inflow){0};
    intake->state = INTAKE_ENDED;
    intake->paused = false;
}
