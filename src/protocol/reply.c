#include "protocol/reply.h"

#include <sys/param.h>

#include "base/alloc.h"
#include "protocol/cas.h"

#define KIND(name) (1U << REPLY_##name)
#define ERRORS (KIND(CLIENT_ERROR) | KIND(SERVER_ERROR))
#define META_RESULTS (KIND(HD) | KIND(NS) | KIND(EX) | KIND(NF))

/*
 * Two errors are missing on purpose, because the stream is out of step after them. A server that
 * finds fault with a storage line reads the data block as commands, and one that fails a retrieval
 * drops the replies that it had queued.
 */
#define STORAGE (KIND(STORED) | KIND(NOT_STORED) | KIND(SERVER_ERROR))
#define RETRIEVAL (KIND(VALUE) | KIND(END))

/* It answers nothing: the replies that came before it are lost, so it seems to be the first's. */
#define RETRIEVAL_FAILED "SERVER_ERROR out of memory writing get response"

static const uint32_t answers[VERB_COUNT] = {
    [VERB_GET] = RETRIEVAL,
    [VERB_GETS] = RETRIEVAL,
    [VERB_GAT] = RETRIEVAL,
    [VERB_GATS] = RETRIEVAL,
    [VERB_SET] = STORAGE,
    [VERB_ADD] = STORAGE,
    [VERB_REPLACE] = STORAGE,
    [VERB_APPEND] = STORAGE,
    [VERB_PREPEND] = STORAGE,
    [VERB_CAS] = STORAGE | KIND(EXISTS) | KIND(NOT_FOUND),
    [VERB_DELETE] = KIND(DELETED) | KIND(NOT_FOUND) | ERRORS,
    [VERB_INCR] = KIND(NUMBER) | KIND(NOT_FOUND) | ERRORS,
    [VERB_DECR] = KIND(NUMBER) | KIND(NOT_FOUND) | ERRORS,
    [VERB_TOUCH] = KIND(TOUCHED) | KIND(NOT_FOUND) | ERRORS,
    [VERB_MG] = KIND(VA) | KIND(HD) | KIND(EN) | ERRORS,
    [VERB_MS] = META_RESULTS | KIND(SERVER_ERROR),
    [VERB_MD] = META_RESULTS | ERRORS,
    [VERB_MA] = META_RESULTS | KIND(VA) | ERRORS,
    [VERB_ME] = KIND(ME) | KIND(EN) | ERRORS,
    [VERB_FLUSH_ALL] = KIND(OK) | ERRORS,
    [VERB_VERSION] = KIND(VERSION),
    [VERB_STATS] = KIND(STAT) | KIND(END),
};

#define WORD(name)                            \
    {                                         \
#name, sizeof #name - 1, REPLY_##name \
    }
static const struct {
    char text[13];
    uint8_t length;
    uint8_t kind;
} first_words[] = {
    WORD(END),     WORD(STORED),     WORD(VA),           WORD(HD),           WORD(EN),
    WORD(DELETED), WORD(NOT_FOUND),  WORD(TOUCHED),      WORD(EXISTS),       WORD(NS),
    WORD(EX),      WORD(NF),         WORD(MN),           WORD(ME),           WORD(OK),
    WORD(STAT),    WORD(NOT_STORED), WORD(CLIENT_ERROR), WORD(SERVER_ERROR), WORD(VERSION),
};

/* Takes a space and a run of digits off `rest`. Servers get none of the leeway that clients do. */
static inline bool take_number(struct span *rest, uint64_t *number)
{
    enum { DIGITS_THAT_ALWAYS_FIT = 19 };
    size_t end = 1;
    uint64_t sum = 0;
    for (unsigned digit; end < rest->length && (digit = (unsigned)rest->start[end] - '0') <= 9;
         end++)
        sum = sum * 10 + digit;
    if (end == 1 || rest->start[0] != ' ' || (end < rest->length && rest->start[end] != ' '))
        return false;
    struct span digits = {rest->start + 1, end - 1};
    *number = sum;
    *rest = span_after(*rest, end);
    return digits.length <= DIGITS_THAT_ALWAYS_FIT || text_to_u64(digits, number);
}

static bool take_data_length(struct span *rest, struct reply *reply)
{
    uint64_t length;
    if (!take_number(rest, &length) || length > REPLY_DATA_LIMIT)
        return false;
    reply->data_length = length + 2;
    return true;
}

static bool parse_value(struct reply *reply, struct span rest)
{
    uint64_t number;
    reply->kind = REPLY_VALUE;
    reply->key = span_next_word(&rest);
    if (!take_number(&rest, &number) || !take_data_length(&rest, reply))
        return false;
    reply->item.client_flags = (uint32_t)number;
    if (rest.length == 0)
        return true;
    reply->cas = span_after(rest, 1);
    return take_number(&rest, &reply->item.cas) && rest.length == 0;
}

bool reply_find_flag(struct span flags, char letter, struct span *token)
{
    for (struct span flag; (flag = span_next_word(&flags)).length > 0;) {
        if (*flag.start == letter) {
            if (token)
                *token = span_after(flag, 1);
            return true;
        }
    }
    return false;
}

static void take_token(struct reply *reply, struct span digits)
{
    if (text_to_u64(digits, &reply->item.cas))
        reply->cas = digits;
}

static void parse_meta_flags(struct reply *reply, struct span flags)
{
    struct item_fields *item = &reply->item;
    for (struct span flag; (flag = span_next_word(&flags)).length > 0;) {
        if (*flag.start == 'c')
            take_token(reply, span_after(flag, 1));
        else if (*flag.start == 'f')
            text_to_u32(span_after(flag, 1), &item->client_flags);
        else if (*flag.start == 't')
            text_to_i32(span_after(flag, 1), &item->lifetime);
        item->base64 |= *flag.start == 'b';
        item->marked |= *flag.start == 'X' || *flag.start == 'Z';
        item->won |= *flag.start == 'W';
    }
}

static void parse_debug_fields(struct reply *reply, struct span fields)
{
    span_next_word(&fields); /* the key */
    for (struct span field; (field = span_next_word(&fields)).length > 0;) {
        if (span_starts_with(field, "cas="))
            take_token(reply, span_after(field, strlen("cas=")));
        else if (span_starts_with(field, "size="))
            text_to_u32(span_after(field, strlen("size=")), &reply->item.size);
    }
}

static bool parse_other(struct reply *reply, struct span rest)
{
    struct span word = span_next_word(&rest);
    size_t i = 0;
    size_t count = sizeof first_words / sizeof *first_words;
    while (i < count && (first_words[i].length != word.length ||
                         memcmp(first_words[i].text, word.start, word.length) != 0))
        i++;
    reply->kind = i < count ? first_words[i].kind : REPLY_NUMBER;
    if (reply->kind == REPLY_VA && !take_data_length(&rest, reply))
        return false;
    reply->arguments = rest;

    if (1U << reply->kind & (META_RESULTS | KIND(VA)))
        parse_meta_flags(reply, rest);
    else if (reply->kind == REPLY_ME)
        parse_debug_fields(reply, rest);
    uint64_t number;
    return reply->kind != REPLY_NUMBER || text_to_u64(word, &number);
}

enum reply_status reply_parse(struct reply *reply, struct span input)
{
    size_t searched = input.length < REPLY_LINE_LIMIT ? input.length : REPLY_LINE_LIMIT;
    const char *newline = memchr(input.start, '\n', searched);
    if (!newline)
        return searched < REPLY_LINE_LIMIT ? REPLY_INCOMPLETE : REPLY_MALFORMED;
    if (newline == input.start || newline[-1] != '\r')
        return REPLY_MALFORMED;

    struct span text = {input.start, (size_t)(newline - 1 - input.start)};
    clear_small(reply, sizeof *reply);
    reply->line = (struct span){text.start, text.length + 2};
    reply->arguments.start = newline;
    bool valid = span_starts_with(text, "VALUE ")
                     ? parse_value(reply, span_after(text, strlen("VALUE ")))
                     : parse_other(reply, text);
    return valid ? REPLY_COMPLETE : REPLY_MALFORMED;
}

/* Where the reply echoes a key that needs base64 without it, as far as `input` goes; or 0. */
static size_t find_raw_key(struct span input, const struct command *command)
{
    if (!text_needs_base64(command->key, command->key_length))
        return 0;
    size_t at = strlen("ME ");
    if (!span_starts_with(input, "ME ")) {
        const char *flag = memmem(input.start, MIN(input.length, REPLY_LINE_LIMIT / 2), " k", 2);
        if (!flag || memchr(input.start, '\n', (size_t)(flag - input.start)))
            return 0;
        at = (size_t)(flag + 2 - input.start);
    }
    /* What follows the key's first line feed must not decide whether that ends the line. */
    const char *newline = memchr(command->key, '\n', command->key_length);
    size_t telling = newline ? (size_t)(newline + 1 - command->key) : command->key_length;
    return memcmp(input.start + at, command->key, MIN(input.length - at, telling)) == 0 ? at : 0;
}

enum reply_status reply_take(struct reply *reply, struct span *input, const struct command *command,
                             char mended[REPLY_LINE_LIMIT])
{
    struct span text = *input;
    size_t growth = 0;
    size_t at = command && command->base64 ? find_raw_key(text, command) : 0;
    if (at > 0) {
        if (text.length < at + command->key_length)
            return REPLY_INCOMPLETE;
        if (memcmp(text.start + at, command->key, command->key_length) != 0)
            return REPLY_MALFORMED;
        char *out =
            text_put_base64(mempcpy(mended, text.start, at), command->key, command->key_length);
        out = text_put(out, command->verb == VERB_ME ? "" : " b");
        struct span rest = span_after(text, at + command->key_length);
        size_t written = (size_t)(out - mended);
        growth = written - at - command->key_length;
        text = (struct span){mended, MIN(written + rest.length, REPLY_LINE_LIMIT)};
        memcpy(out, rest.start, text.length - written);
    }
    enum reply_status status = reply_parse(reply, text);
    if (status == REPLY_COMPLETE)
        *input = span_after(*input, reply->line.length - growth);
    return status;
}

static bool same_bytes(struct span a, struct span b)
{
    return a.length == b.length && memcmp(a.start, b.start, b.length) == 0;
}

static bool echoes_match(struct span flags, const struct command *command)
{
    struct span echo;
    struct span sent;
    if (reply_find_flag(flags, 'O', &echo) &&
        !(command_find_flag(command, 'O', &sent) && same_bytes(echo, sent)))
        return false;
    if (!reply_find_flag(flags, 'k', &echo))
        return true;
    /* An item keeps the spelling that it was stored with, so its key may come back either way. */
    char key[REPLY_LINE_LIMIT];
    if (reply_find_flag(flags, 'b', NULL))
        echo = (struct span){key, text_decode_key(echo, key)};
    return same_bytes(echo, command_key(command));
}

bool reply_suits_verb(const struct reply *reply, enum verb verb)
{
    return answers[verb] & 1U << reply->kind &&
           !(reply->kind == REPLY_SERVER_ERROR && span_starts_with(reply->line, RETRIEVAL_FAILED));
}

bool reply_answers(const struct reply *reply, const struct command *command)
{
    if (reply->kind == REPLY_MN)
        return command->traits & TRAIT_FENCED;
    /* This once, a server that refuses an `ms` is known to have skipped its data block. */
    if (command->traits & TRAIT_NEWER && span_is(reply->line, ERROR_INVALID_FLAG))
        return true;
    if (!reply_suits_verb(reply, command->verb))
        return false;
    if (!(command->traits & TRAIT_META) || reply->kind == REPLY_ME || reply_is_error(reply->kind))
        return true;
    return echoes_match(reply->arguments, command);
}

bool reply_is_silenced(enum reply_kind kind, const struct command *command)
{
    if (!command->quiet || command->traits & TRAIT_FENCED)
        return false;
    if (!(command->traits & TRAIT_META))
        return true;
    if (command->verb == VERB_MG)
        return kind == REPLY_EN;
    return kind == REPLY_HD || kind == REPLY_VA;
}

char *reply_write_line(char *out, const struct reply *reply, uint64_t cas_offset)
{
    struct span rest = reply->line;
    if (reply->cas.length > 0) {
        size_t before = (size_t)(reply->cas.start - rest.start);
        out = mempcpy(out, rest.start, before);
        out = text_put_unsigned(out, cas_for_client(reply->item.cas, cas_offset));
        rest = span_after(rest, before + reply->cas.length);
    }
    return mempcpy(out, rest.start, rest.length);
}
