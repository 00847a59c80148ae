/*
 * Any bytes parse safely as binary requests. What a server gets for one is a single valid command
 * on the same key, in either of its forms, so that no key can inject another.
 */
#include "fuzz.h"

#include "protocol/classic.h"
#include "protocol/longkey.h"
#include "protocol/packet.h"
#include "protocol/parse.h"

/* Takes the first line off `text`, and checks that it is a command on the key of `command`. */
static void take_line(struct span *text, const struct command *command, struct parsed *again)
{
    const char *newline = memchr(text->start, '\n', text->length);
    assert(newline);
    struct span line = {text->start, (size_t)(newline - text->start)};
    *text = span_after(*text, line.length + 1);
    parse_line(again, line);
    /* Only the proxy may name a folded key. */
    assert(!again->error != longkey_looks_folded(command->key, command->key_length));
    assert(!again->command.quiet);

    struct span key = {again->command.key, again->command.key_length};
    if (again->command.traits & TRAIT_RETRIEVAL)
        key = span_after(again->arguments, strlen(" "));
    assert(key.length == command->key_length && memcmp(key.start, command->key, key.length) == 0);
    assert(again->command.value_length == command->value_length || command->verb == VERB_MA);
}

static void check_form(const struct command *command)
{
    char line[COMMAND_LINE_MAX];
    struct span text = {line, (size_t)(command_write(line, command, 0) - line)};
    struct parsed again;
    take_line(&text, command, &again);
    assert(text.length == 0 && again.command.verb == command->verb);
    /* The policies must take it for what they would take the same line from a text client. */
    unsigned telling = TRAIT_VALUE | TRAIT_WRITES | TRAIT_REPEATABLE | TRAIT_OVERWRITES |
                       TRAIT_DELETES | TRAIT_ONLY_CREATES | TRAIT_COMPARES;
    assert(again.error || ((again.command.traits ^ command->traits) & telling) == 0);
}

static void check_classic_form(const struct command *command)
{
    char lines[COMMAND_LINE_MAX];
    struct span text = {lines, (size_t)(classic_write(lines, command, 0) - lines)};
    struct parsed again;
    struct span initial;
    take_line(&text, command, &again);
    assert(!(again.command.traits & TRAIT_META));
    if (classic_adds_counter(command, &initial))
        take_line(&text, command, &again);
    bool has_own_block = again.command.traits & ~command->traits & TRAIT_VALUE;
    assert(text.length == (has_own_block ? again.command.value_length + 2 : 0));
}

static void check_forms(const struct command *command)
{
    check_form(command);
    if (command->traits & TRAIT_META && classic_has_form(command))
        check_classic_form(command);
}

static void check_keyed(const struct packet *packet)
{
    struct command command = packet->parsed.command;
    assert(packet->folded ? longkey_looks_folded(command.key, command.key_length)
                          : command.key == packet->key.start);
    check_forms(&command);
    char flags[META_FLAGS_MAX];
    command_cap_lifetime(&command, RELATIVE_EXPTIME_MAX, (struct server_time){.now = 2000000000},
                         flags);
    check_forms(&command);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (struct span input = {(const char *)data, size}; input.length > 0;) {
        struct packet packet;
        struct packet cut;
        enum packet_result result = packet_parse(&packet, input);
        if (result == PACKET_INCOMPLETE) /* the proxy holds this much for a client */
            assert(input.length < sizeof(struct header) + UINT8_MAX + KEY_MAX);
        if (result != PACKET_COMMAND && result != PACKET_UNKNOWN)
            break;
        assert(packet.length <= input.length && packet.value_length <= PACKET_BODY_LIMIT);
        assert(packet_parse(&cut, (struct span){input.start, packet.length - 1}) ==
               PACKET_INCOMPLETE);
        assert((packet.envelope.status != 0) == (result == PACKET_UNKNOWN));
        if (result == PACKET_COMMAND && packet.parsed.command.key_length > 0)
            check_keyed(&packet);
        if (packet.value_length > input.length - packet.length)
            break;
        input = span_after(input, packet.length + packet.value_length);
    }
    return 0;
}
