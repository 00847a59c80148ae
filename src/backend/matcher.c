#include "backend/matcher.h"

#include <sys/param.h>

#include "base/freelist.h"

enum { STATS_REPLY_LIMIT = 256 << 10 };

static void answer_first(struct matcher *matcher)
{
    call_queue_push(&matcher->answered, call_queue_pop(&matcher->awaited));
    if (matcher->awaited.head)
        freelist_prefetch(matcher->awaited.head->next);
}

/* Once the first call's reply is all there. */
static bool end_reply(struct matcher *matcher)
{
    struct call *call = matcher->awaited.head;
    if (memcmp(call->reply->end - 2, "\r\n", 2) != 0)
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

static bool take_line(struct matcher *matcher, const struct reply *reply)
{
    if (matcher->owes_end) {
        matcher->owes_end = false;
        return reply->kind == REPLY_END;
    }
    struct call *call = matcher->awaited.head;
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
    call->kind = (uint8_t)reply->kind;
    size_t growth = reply->cas.length > 0 ? REPLY_GROWTH : 0;
    call->reply = block_new(reply->line.length + growth + reply->data_length);
    call->reply->end = reply_write_line(call->reply->end, reply, call->cas_offset);
    matcher->data_missing = reply->data_length;
    return reply->data_length > 0 || end_reply(matcher);
}

struct iovec matcher_gap(const struct matcher *matcher)
{
    if (matcher->data_missing == 0)
        return (struct iovec){NULL, 0};
    return (struct iovec){matcher->awaited.head->reply->end, matcher->data_missing};
}

static bool fill_gap(struct matcher *matcher, size_t length)
{
    matcher->awaited.head->reply->end += length;
    matcher->data_missing -= length;
    return matcher->data_missing > 0 || end_reply(matcher);
}

/* Leaves in `input` the start of a line that has not ended. */
static bool take_replies(struct matcher *matcher, struct span *input)
{
    while (input->length > 0) {
        if (matcher->data_missing > 0) {
            size_t length = MIN(matcher->data_missing, input->length);
            memcpy(matcher->awaited.head->reply->end, input->start, length);
            *input = span_after(*input, length);
            if (!fill_gap(matcher, length))
                return false;
            continue;
        }
        struct reply reply;
        char mended[REPLY_LINE_LIMIT];
        const struct call *call = matcher->awaited.head;
        enum reply_status status = reply_take(&reply, input, call ? call->command : NULL, mended);
        if (status != REPLY_COMPLETE)
            return status == REPLY_INCOMPLETE;
        if (!take_line(matcher, &reply))
            return false;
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
    if (filled > 0 && !fill_gap(matcher, filled))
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
    matcher->data_missing = 0;
    matcher->owes_end = false;
}
