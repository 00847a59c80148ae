#include "protocol/parse.h"

#include "protocol/meta.h"

/* memcached stops splitting a line here. No command that it accepts has as many words. */
enum { WORDS_MAX = 23 };

#define ERROR_BAD_EXPTIME "CLIENT_ERROR invalid exptime argument\r\n"

static enum verb verb_named(struct span word)
{
    if (span_is(word, "get") || span_is(word, "bget"))
        return VERB_GET;
    enum verb verb = 0;
    while (verb < VERB_COUNT &&
           (verbs[verb].name_length != word.length || verbs[verb].name[1] != word.start[1] ||
            memcmp(verbs[verb].name, word.start, word.length) != 0))
        verb++;
    return verb;
}

/* Leaps from space to space, a whole key's length at a time. */
static bool has_long_word(struct span words)
{
    while (words.length > KEY_MAX) {
        const char *space = memrchr(words.start, ' ', KEY_MAX + 1);
        if (!space)
            return true;
        words = span_after(words, (size_t)(space + 1 - words.start));
    }
    return false;
}

static const char *parse_retrieval(struct parsed *parsed, struct span rest)
{
    while (rest.length > 0 && rest.start[rest.length - 1] == ' ')
        rest.length--;
    if (rest.length == 0)
        return ERROR_UNKNOWN_COMMAND;
    if (parsed->command.traits & TRAIT_WRITES &&
        !text_to_i32(span_next_word(&rest), &parsed->command.exptime))
        return ERROR_BAD_EXPTIME;
    parsed->arguments = rest;
    return has_long_word(rest) ? ERROR_BAD_FORMAT : NULL;
}

static bool take_key(struct command *command, struct span word)
{
    if (word.length > KEY_MAX)
        return false;
    command->key = word.start;
    command->key_length = (uint8_t)word.length;
    return true;
}

static const char *parse_storage(struct command *command, const struct span *words)
{
    bool valid = text_to_u32(words[2], &command->client_flags) &&
                 text_to_i32(words[3], &command->exptime) &&
                 parse_value_length(words[4], &command->value_length) &&
                 (command->verb != VERB_CAS || text_to_u64(words[5], &command->number));
    return valid ? NULL : ERROR_BAD_FORMAT;
}

static const char *parse_delete(struct command *command, const struct span *words, size_t count)
{
    command->quiet &= count > 2;
    size_t extra_words = count - 2 - command->quiet;
    if (extra_words > 1 || (extra_words == 1 && !span_is(words[2], "0")))
        return "CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]\r\n";
    return take_key(command, words[1]) ? NULL : ERROR_BAD_FORMAT;
}

static const char *parse_classic(struct command *command, const struct span *words, size_t count)
{
    static const struct {
        uint8_t fewest, most;
    } word_counts[VERB_COUNT] = {
        [VERB_SET] = {5, 6},    [VERB_ADD] = {5, 6},       [VERB_REPLACE] = {5, 6},
        [VERB_APPEND] = {5, 6}, [VERB_PREPEND] = {5, 6},   [VERB_CAS] = {6, 7},
        [VERB_DELETE] = {2, 4}, [VERB_INCR] = {3, 4},      [VERB_DECR] = {3, 4},
        [VERB_TOUCH] = {3, 4},  [VERB_FLUSH_ALL] = {1, 3}, [VERB_VERBOSITY] = {2, 3},
    };
    if (count < word_counts[command->verb].fewest || count > word_counts[command->verb].most)
        return ERROR_UNKNOWN_COMMAND;
    command->quiet = span_is(words[count - 1], "noreply");

    if (command->verb == VERB_DELETE)
        return parse_delete(command, words, count);
    if (command->verb != VERB_FLUSH_ALL && command->verb != VERB_VERBOSITY &&
        !take_key(command, words[1]))
        return ERROR_BAD_FORMAT;
    switch (command->verb) {
    case VERB_INCR:
    case VERB_DECR:
        return text_to_u64(words[2], &command->number)
                   ? NULL
                   : "CLIENT_ERROR invalid numeric delta argument\r\n";
    case VERB_TOUCH:
        return text_to_i32(words[2], &command->exptime) ? NULL : ERROR_BAD_EXPTIME;
    case VERB_FLUSH_ALL:
        return count - command->quiet == 1 || text_to_i32(words[1], &command->exptime)
                   ? NULL
                   : ERROR_BAD_EXPTIME;
    case VERB_VERBOSITY:
        return text_to_u32(words[1], &command->client_flags) ? NULL : ERROR_BAD_FORMAT;
    default:
        return parse_storage(command, words);
    }
}

static const char *parse_arguments(struct parsed *parsed, struct span name, struct span rest)
{
    struct command *command = &parsed->command;
    if (command->traits & TRAIT_RETRIEVAL)
        return parse_retrieval(parsed, rest);
    parsed->arguments = rest;
    if (command->verb == VERB_MN || command->verb == VERB_VERSION || command->verb == VERB_STATS ||
        command->verb == VERB_QUIT)
        return NULL;

    struct span words[WORDS_MAX] = {name};
    size_t count = 1;
    while (count < WORDS_MAX && (words[count] = span_next_word(&rest)).length > 0)
        count++;
    return command->traits & TRAIT_META ? meta_parse(parsed, words, count)
                                        : parse_classic(command, words, count);
}

static struct span last_word(struct span rest)
{
    struct span last = rest;
    for (struct span word; (word = span_next_word(&rest)).length > 0;)
        last = word;
    return last;
}

/* Client libraries offer `cache_memlimit`, so their users need to be told more than ERROR. */
static const char *refuse_unknown(struct command *command, struct span name, struct span rest)
{
    if (!span_is(name, "cache_memlimit"))
        return ERROR_UNKNOWN_COMMAND;
    command->quiet = span_is(last_word(rest), "noreply");
    return "CLIENT_ERROR cache_memlimit sets one server's memory, and this is a proxy: send it to "
           "each server\r\n";
}

void parse_line(struct parsed *parsed, struct span line)
{
    if (line.length > 1 && line.start[line.length - 1] == '\r')
        line.length--;
    line.length = strnlen(line.start, line.length);

    struct span name = span_next_word(&line);
    enum verb verb = verb_named(name);
    parsed->command = (struct command){.key = "", .flags = ""};
    parsed->swallow = false;
    parsed->foreign = verb == VERB_COUNT && span_starts_with(last_word(line), "HTTP/");
    if (verb == VERB_COUNT) {
        parsed->error = refuse_unknown(&parsed->command, name, line);
        return;
    }
    parsed->command.verb = (uint8_t)verb;
    parsed->command.traits = verbs[verb].traits;
    parsed->error = parse_arguments(parsed, name, line);
}

size_t parse_line_limit(struct span start)
{
    if (start.length > LINE_LIMIT)
        start.length = LINE_LIMIT;
    enum verb verb = verb_named(span_next_word(&start));
    return verb < VERB_COUNT && verbs[verb].traits & TRAIT_RETRIEVAL ? RETRIEVAL_LINE_LIMIT
                                                                     : LINE_LIMIT;
}
