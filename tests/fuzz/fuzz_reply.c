/*
 * The input is a command's line, then what a server answers. Whatever that is, the parser stays
 * inside it, and reads the same however the bytes arrive.
 */
#include "fuzz.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "protocol/parse.h"
#include "protocol/reply.h"

static bool is_inside(struct span part, struct span whole)
{
    return part.length == 0 ||
           (part.start >= whole.start && part.start + part.length <= whole.start + whole.length);
}

static void check_rewrite(const struct reply *reply)
{
    char *line = xmalloc(reply->line.length + REPLY_GROWTH);
    size_t length = (size_t)(reply_write_line(line, reply, UINT64_MAX / 2) - line);
    assert(length >= 2 && memcmp(line + length - 2, "\r\n", 2) == 0);
    if (reply->cas.length == 0)
        assert(length == reply->line.length && memcmp(line, reply->line.start, length) == 0);
    free(line);
}

static void check_reply(const struct reply *reply, const struct command *command)
{
    struct span line = reply->line;
    assert(line.length <= REPLY_LINE_LIMIT && reply->data_length <= REPLY_DATA_LIMIT + 2);
    assert(is_inside(reply->arguments, line) && is_inside(reply->key, line));
    assert(is_inside(reply->cas, line));
    assert((reply->data_length > 0) == (reply->kind == REPLY_VALUE || reply->kind == REPLY_VA));
    if (reply_answers(reply, command) && reply_is_silenced(reply->kind, command))
        assert(command->quiet);
    check_rewrite(reply);
}

/* A line is complete at its last byte and no sooner. */
static void check_cuts(struct span line, const struct command *command)
{
    struct reply reply;
    char mended[REPLY_LINE_LIMIT];
    for (size_t cut = line.length > 64 ? line.length - 64 : 0; cut <= line.length; cut++) {
        enum reply_status status =
            reply_take(&reply, &(struct span){line.start, cut}, command, mended);
        assert(status == (cut == line.length ? REPLY_COMPLETE : REPLY_INCOMPLETE));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *newline = memchr(data, '\n', size);
    if (!newline)
        return 0;
    struct parsed parsed;
    struct span request = {(const char *)data, (size_t)(newline - data)};
    parse_line(&parsed, request);
    if (parsed.error)
        return 0;

    struct span rest = span_after((struct span){request.start, size}, request.length + 1);
    struct reply reply;
    char mended[REPLY_LINE_LIMIT];
    for (const char *start = rest.start;
         reply_take(&reply, &rest, &parsed.command, mended) == REPLY_COMPLETE; start = rest.start) {
        assert(rest.start > start && rest.length < size);
        check_reply(&reply, &parsed.command);
        check_cuts((struct span){start, (size_t)(rest.start - start)}, &parsed.command);
        if (reply.data_length > rest.length)
            break;
        rest = span_after(rest, reply.data_length);
    }
    return 0;
}
