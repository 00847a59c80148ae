/* Any line parses safely, and what is forwarded for it means the same and gets one reply. */
#include "fuzz.h"

#include "protocol/parse.h"

static bool same_bytes(const char *a, size_t a_length, const char *b, size_t b_length)
{
    return a_length == b_length && memcmp(a, b, a_length) == 0;
}

/* Writes the command into `line`, and parses that. Returns its length, without any fence. */
static size_t forward(const struct command *command, char *line, struct parsed *again)
{
    size_t length = (size_t)(command_write(line, command, 0) - line);
    if (command->traits & TRAIT_FENCED) {
        length -= strlen("mn\r\n");
        assert(memcmp(line + length, "mn\r\n", strlen("mn\r\n")) == 0);
    }
    assert(memchr(line, '\n', length) == line + length - 1 && line[length - 2] == '\r');
    assert(!memchr(line, '\0', length));
    /*
     * 1.6.45 takes this last word for the flag even where it is the key, but answers a retrieval.
     */
    assert(command->traits & (TRAIT_RETRIEVAL | TRAIT_META) ||
           !memmem(line, length, " noreply\r\n", strlen(" noreply\r\n")));

    parse_line(again, (struct span){line, length - 1});
    assert(!again->error);
    assert(again->command.quiet == !!(command->traits & TRAIT_FENCED));
    return length;
}

static void check_round_trip(const struct command *command)
{
    char line[COMMAND_LINE_MAX];
    struct parsed parsed;
    forward(command, line, &parsed);

    const struct command *again = &parsed.command;
    assert(again->verb == command->verb && again->traits == command->traits);
    assert(again->exptime == (command->exptime < 0 ? -1 : command->exptime));
    assert(again->number == command->number && again->client_flags == command->client_flags);
    assert(again->value_length == command->value_length && again->base64 == command->base64);
    assert(same_bytes(again->flags, again->flags_length, command->flags, command->flags_length));

    struct span key = {again->key, again->key_length};
    if (command->traits & TRAIT_RETRIEVAL)
        key = span_next_word(&parsed.arguments);
    assert(same_bytes(key.start, key.length, command->key, command->key_length));
}

static void check_capped(struct command command)
{
    char flags[META_FLAGS_MAX];
    char line[COMMAND_LINE_MAX];
    struct parsed again;
    command_cap_lifetime(&command, RELATIVE_EXPTIME_MAX, (struct server_time){.now = 2000000000},
                         flags);
    forward(&command, line, &again);
}

/* The proxy may ask for an item's token on its own account. */
static void check_room_for_token(struct command command)
{
    if (command.verb != VERB_MG || memmem(command.flags, command.flags_length, " c", 2))
        return;
    char flags[META_FLAGS_MAX];
    char line[COMMAND_LINE_MAX];
    struct parsed again;
    char *end = text_put(mempcpy(flags, command.flags, command.flags_length), " c");
    command.flags = flags;
    command.flags_length = (uint16_t)(end - flags);
    forward(&command, line, &again);
}

static void check_keyed(const struct command *command)
{
    char miss[COMMAND_LINE_MAX];
    assert(command->key_length > 0 && command->key_length <= KEY_MAX);
    command_write_miss(miss, command);
    check_round_trip(command);
    check_capped(*command);
    check_room_for_token(*command);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *newline = memchr(data, '\n', size);
    struct span line = {(const char *)data, newline ? (size_t)(newline - data) : size};
    if (line.length > parse_line_limit(line))
        return 0;

    struct parsed parsed;
    parse_line(&parsed, line);
    struct command *command = &parsed.command;
    if (parsed.error) {
        assert(strstr(parsed.error, "ERROR") && strcmp(strchr(parsed.error, '\r'), "\r\n") == 0);
    } else if (command->traits & TRAIT_RETRIEVAL) {
        for (struct span key; (key = span_next_word(&parsed.arguments)).length > 0;) {
            assert(key.length <= KEY_MAX);
            command->key = key.start;
            command->key_length = (uint8_t)key.length;
            check_keyed(command);
        }
    } else if (command->verb == VERB_FLUSH_ALL) {
        check_round_trip(command);
    } else if (command->traits & (TRAIT_READS | TRAIT_WRITES)) {
        check_keyed(command);
    }
    return 0;
}
