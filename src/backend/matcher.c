#include "backend/matcher.h"

#include <stdio.h>
#include <sys/param.h>

#include "backend/dial.h"
#include "backend/duplicates.h"
#include "protocol/cas.h"

enum { STATS_REPLY_LIMIT = 256 << 10, SCRIPT_REPLY_LIMIT = 1024 };

static void answer_first(struct matcher *matcher)
{
    call_queue_push(&matcher->answered, call_queue_pop(&matcher->awaited));
    while (matcher->awaited.head && matcher->awaited.head->is_duplicate) {
        duplicates_share_reply(matcher->awaited.head, matcher->answered.tail);
        call_queue_push(&matcher->answered, call_queue_pop(&matcher->awaited));
    }
    if (matcher->awaited.head)
        call_prefetch_later(matcher->awaited.head);
}

/* Once the first call's reply is all there. `end` is the end of that, or of a copy. */
static bool end_reply(struct matcher *matcher, const char *end)
{
    struct call *call = matcher->awaited.head;
    if (memcmp(end - 2, "\r\n", 2) != 0)
        return false;
    matcher->owes_end = call->kind == REPLY_VALUE && call->ends_line;
    if (!(call->command->traits & TRAIT_FENCED))
        answer_first(matcher);
    return true;
}

static bool has_key(const struct call *call, struct span key)
{
    return call->command->key_length == key.length &&
           memcmp(call->command->key, key.start, key.length) == 0;
}

/* Answers the keys of this line as misses, up to `hit` or, if that is NULL, to the line's end. */
static void answer_misses(struct matcher *matcher, const struct call *hit)
{
    for (bool ended = false; !ended && matcher->awaited.head != hit;) {
        ended = matcher->awaited.head->ends_line;
        matcher->awaited.head->kind = REPLY_END;
        answer_first(matcher);
    }
}

static bool skip_to_key(struct matcher *matcher, struct span key)
{
    const struct call *call = matcher->awaited.head;
    for (; !has_key(call, key); call = call->next)
        if (call->ends_line)
            return false;
    answer_misses(matcher, call);
    return true;
}

static bool take_statistic(struct matcher *matcher, const struct reply *reply)
{
    struct call *call = matcher->awaited.head;
    call->kind = REPLY_STAT;
    block_append(&call->reply, reply->line.start, reply->line.length);
    if (block_length(call->reply) > STATS_REPLY_LIMIT)
        return false;
    if (reply->kind == REPLY_END)
        answer_first(matcher);
    return true;
}

/* Each of these two leaves room for the data block. */
static struct block *keep_line(const struct call *call, const struct reply *reply)
{
    size_t growth = reply->cas.length > 0 ? REPLY_GROWTH : 0;
    struct block *block = block_new(reply->line.length + growth + reply->data_length);
    block->end = reply_write_line(block->end, reply, call->cas_offset);
    return block;
}

static inline struct block *pack(const struct call *call, const struct reply *reply)
{
    size_t digits = reply->kind == REPLY_NUMBER ? reply->line.length - 2 : 0;
    struct block *block = block_new(PACKED_FIELDS_SIZE + MAX(reply->data_length, digits + 2));
    block->end = reply_pack_fields(block->end, cas_for_client(reply->item.cas, call->cas_offset),
                                   reply->item.client_flags);
    if (reply->data_length == 0)
        block->end = text_put(mempcpy(block->end, reply->line.start, digits), "\r\n");
    return block;
}

static void begin_reply(struct call *call, const struct reply *reply)
{
    bool packed = call->command->traits & TRAIT_BINARY && !reply_is_error(reply->kind);
    call->reply = packed ? pack(call, reply) : keep_line(call, reply);
    call->kind = (uint8_t)reply->kind;
    call->marked = reply->item.marked;
    if (call->fields) {
        *call->fields = reply->item;
        call->fields->line_length = (uint16_t)block_length(call->reply);
    }
}

static void keep_classic_reply(struct call *call, const struct reply *reply)
{
    block_release(&call->reply);
    call->reply = reply_is_error(reply->kind) ? block_copy(reply->line.start, reply->line.length)
                                              : pack(call, reply);
    call->kind = (uint8_t)reply->kind;
}

/*
 * The second reply of a counter that is to be created. If the `add` stored, the item did not exist,
 * or has gone since. If it did not after a miss, another client has made the item in between.
 */
static bool take_added_counter(struct call *call, const struct reply *reply, struct span initial)
{
    if (!reply_suits_verb(reply, VERB_ADD))
        return false;
    if (reply->kind != REPLY_STORED && call->kind != REPLY_NOT_FOUND)
        return true;
    struct reply created = {.kind = REPLY_NUMBER, .line = {initial.start, initial.length + 2}};
    keep_classic_reply(call, reply->kind == REPLY_STORED ? &created : reply);
    return true;
}

/* Kept out of line, since only old servers need it. No such reply has a data block. */
__attribute__((noinline)) static bool take_classic_line(struct matcher *matcher,
                                                        const struct reply *reply)
{
    struct call *call = matcher->awaited.head;
    struct span initial;
    bool adds = classic_adds_counter(call->command, &initial);
    if (call->reply) {
        if (!adds || !take_added_counter(call, reply, initial))
            return false;
    } else {
        if (!classic_is_answered_by(call->command, reply))
            return false;
        keep_classic_reply(call, reply);
        if (adds)
            return true;
    }
    answer_first(matcher);
    return true;
}

static bool take_line(struct matcher *matcher, const struct reply *reply)
{
    if (matcher->owes_end) {
        matcher->owes_end = false;
        return reply->kind == REPLY_END;
    }
    struct call *call = matcher->awaited.head;
    if (call && call->classic)
        return take_classic_line(matcher, reply);
    if (!call || !reply_answers(reply, call->command))
        return false;
    if (call->command->verb == VERB_STATS)
        return take_statistic(matcher, reply);
    if (reply->kind == REPLY_END) {
        answer_misses(matcher, NULL);
        return true;
    }
    if (reply->kind == REPLY_MN) {
        call->kind = call->reply ? call->kind : REPLY_HD;
        answer_first(matcher);
        return true;
    }
    if (call->reply || (reply->kind == REPLY_VALUE && !skip_to_key(matcher, reply->key)))
        return false;

    call = matcher->awaited.head;
    begin_reply(call, reply);
    matcher->value = (struct inflow){call->reply, reply->data_length};
    return reply->data_length > 0 || end_reply(matcher, call->reply->end);
}

static bool complain(struct matcher *matcher, struct span text)
{
    if (span_starts_with(text, "ERROR") || span_starts_with(text, "CLIENT_ERROR") ||
        span_starts_with(text, "SERVER_ERROR")) {
        snprintf(matcher->complaint, sizeof matcher->complaint, "%.*s",
                 (int)MIN(text.length, sizeof matcher->complaint), text.start);
        matcher->complaint[strcspn(matcher->complaint, "\r\n")] = '\0';
    }
    return false;
}

/* A script may get any lines at all, since it finds out what the server understands. */
static bool take_script_line(struct matcher *matcher, struct span line)
{
    struct call *script = matcher->awaited.head;
    if (!script->reply)
        complain(matcher, line);                      /* in case the server hangs up next */
    if (span_starts_with(line, DIAL_UNAUTHENTICATED)) /* it will not answer `version` either */
        return false;
    block_append(&script->reply, line.start, line.length);
    struct span answer = {script->reply->start, block_length(script->reply)};
    if (answer.length >
        (span_starts_with(answer, "STAT ") ? STATS_REPLY_LIMIT : SCRIPT_REPLY_LIMIT))
        return false;
    if (span_starts_with(line, "VERSION ")) {
        matcher->complaint[0] = '\0';
        call_queue_pop(&matcher->awaited);
        script->outcome = OUTCOME_ANSWERED;
        script->done(script);
    }
    return true;
}

static bool take_data(struct matcher *matcher, struct span *input)
{
    size_t taken = inflow_take(&matcher->value, input->start, input->length);
    *input = span_after(*input, taken);
    /* Reading back the copy would wait for its memory to arrive in the cache. */
    return matcher->value.missing > 0 ||
           end_reply(matcher, taken >= 2 ? input->start : matcher->value.block->end);
}

/* Leaves in `input` the start of a line that has not ended. */
static bool take_replies(struct matcher *matcher, struct span *input)
{
    while (input->length > 0) {
        const struct call *call = matcher->awaited.head;
        if (matcher->value.missing > 0) {
            if (!take_data(matcher, input))
                return false;
        } else if (call && call->is_script && !matcher->owes_end) {
            const char *newline = memchr(input->start, '\n', input->length);
            if (!newline)
                return input->length < SCRIPT_REPLY_LIMIT;
            struct span line = {input->start, (size_t)(newline + 1 - input->start)};
            *input = span_after(*input, line.length);
            if (!take_script_line(matcher, line))
                return false;
        } else {
            struct reply reply;
            char mended[REPLY_LINE_LIMIT];
            struct span text = *input;
            enum reply_status status =
                reply_take(&reply, input, call ? call->command : NULL, mended);
            if (status == REPLY_INCOMPLETE)
                return true;
            if (status != REPLY_COMPLETE || !take_line(matcher, &reply))
                return complain(matcher, text);
        }
    }
    return true;
}

static bool continue_line(struct matcher *matcher, struct span *input)
{
    const char *newline = memchr(input->start, '\n', input->length);
    size_t length = newline ? (size_t)(newline + 1 - input->start) : input->length;
    block_append(&matcher->partial_line, input->start, length);
    *input = span_after(*input, length);

    struct span line = {matcher->partial_line->start, block_length(matcher->partial_line)};
    bool valid = take_replies(matcher, &line);
    if (line.length == 0)
        block_release(&matcher->partial_line);
    return valid;
}

bool matcher_feed(struct matcher *matcher, size_t filled, struct span input)
{
    if (filled > 0 && matcher->value.missing == 0 && !end_reply(matcher, matcher->value.block->end))
        return false;
    while (matcher->partial_line && input.length > 0)
        if (!continue_line(matcher, &input))
            return false;
    if (!take_replies(matcher, &input))
        return false;
    if (input.length == 0)
        return true;
    matcher->partial_line = block_copy(input.start, input.length);
    return matcher->awaited.head || matcher->owes_end;
}

void matcher_reset(struct matcher *matcher)
{
    if (matcher->awaited.head)
        block_release(&matcher->awaited.head->reply);
    block_release(&matcher->partial_line);
    matcher->value = (struct inflow){0};
    matcher->complaint[0] = '\0';
    matcher->owes_end = false;
}
