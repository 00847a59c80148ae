#include "protocol/meta.h"

#include "protocol/longkey.h"

enum { META_WORDS_MAX = 19, OPAQUE_MAX = 32 };

#define ERROR_BAD_TOKEN "CLIENT_ERROR bad token in command line format\r\n"

/*
 * Flags that a command accepts and no release acts on. They are checked but not forwarded, which
 * leaves room under META_WORDS_MAX for one of the proxy's own: c on `mg`, and T on `ms` and `md`.
 */
static const char *const idle_flags[VERB_COUNT] = {
    [VERB_MG] = "DFIJM",
    [VERB_MS] = "fhluDJR",
    [VERB_MD] = "fhluDJR",
    [VERB_MA] = "",
};

/* What the flags of one command have said so far. */
struct flags {
    struct parsed *parsed;
    char *out;
    uint64_t seen; /* a bit for each letter */
    char mode;
    bool long_opaque;
    const char *error; /* of the last bad token */
};

static uint64_t bit_of(char letter)
{
    return UINT64_C(1) << (letter - 'A');
}

static bool has_any(const struct flags *flags, const char *letters)
{
    uint64_t wanted = 0;
    for (; *letters; letters++)
        wanted |= bit_of(*letters);
    return flags->seen & wanted;
}

static char *keep(struct flags *flags, struct span flag, size_t length)
{
    flags->out = mempcpy(text_put(flags->out, " "), flag.start, length);
    return flags->out;
}

static bool decode_key(struct parsed *parsed)
{
    struct command *command = &parsed->command;
    size_t length = text_decode_key(command_key(command), parsed->key);
    command->key = parsed->key;
    command->key_length = (uint8_t)length;
    command->base64 = true;
    return length > 0 && !longkey_looks_folded(parsed->key, length);
}

static void read_unsigned(struct flags *flags, struct span flag, const char *error)
{
    uint64_t number;
    if (text_to_u64(span_after(flag, 1), &number))
        flags->out = text_put_unsigned(keep(flags, flag, 1), number);
    else
        flags->error = error;
}

/* Checks one flag and writes it out in canonical form. False for an unknown letter. */
static bool read_flag(struct flags *flags, struct span flag)
{
    struct command *command = &flags->parsed->command;
    switch (*flag.start) {
    case 'b':
        if (!decode_key(flags->parsed))
            flags->error = "CLIENT_ERROR error decoding key\r\n";
        return true;
    case 'N':
    case 'T':
    case 'R': {
        int32_t seconds;
        if (text_to_i32(span_after(flag, 1), &seconds))
            flags->out = text_put_signed(keep(flags, flag, 1), seconds);
        else
            flags->error = ERROR_BAD_TOKEN;
        return true;
    }
    case 'C':
        if (!text_to_u64(span_after(flag, 1), &command->number))
            flags->error = ERROR_BAD_TOKEN;
        return true;
    case 'E':
        read_unsigned(flags, flag, ERROR_BAD_TOKEN);
        return true;
    case 'F': {
        /* Cut to 32 bits as 1.6.18 does, because 1.6.45 refuses more. */
        uint32_t client_flags;
        if (text_to_u32(span_after(flag, 1), &client_flags))
            flags->out = text_put_unsigned(keep(flags, flag, 1), client_flags);
        else if (!flags->error)
            flags->error = ERROR_BAD_FORMAT;
        return true;
    }
    case 'J':
        read_unsigned(flags, flag, "CLIENT_ERROR invalid numeric initial value\r\n");
        return true;
    case 'D':
        read_unsigned(flags, flag, "CLIENT_ERROR invalid numeric delta value\r\n");
        return true;
    case 'M':
        if (flag.length == 2)
            flags->mode = keep(flags, flag, 2)[-1];
        else
            flags->error = "CLIENT_ERROR incorrect length for M token\r\n";
        return true;
    case 'O':
        flags->long_opaque = flag.length > OPAQUE_MAX;
        if (!flags->long_opaque)
            keep(flags, flag, flag.length);
        return true;
    case 'q':
    case 'P': /* P and L are hints for proxies, which servers ignore */
    case 'L':
        return true;
    default:
        keep(flags, flag, 1);
        return strchr("cfhklstuvxI", *flag.start) != NULL;
    }
}

static const char *read_flags(struct flags *flags, const struct span *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        char letter = *words[i].start;
        bool in_range = letter >= 'A' && letter <= 'z';
        if ((unsigned char)letter >= 127 || (in_range && flags->seen & bit_of(letter)))
            return "CLIENT_ERROR duplicate flag\r\n";
        char *before = flags->out;
        if (!in_range || !read_flag(flags, words[i]))
            return ERROR_INVALID_FLAG;
        if (strchr(idle_flags[flags->parsed->command.verb], letter))
            flags->out = before;
        flags->seen |= bit_of(letter);
    }
    return flags->error;
}

static unsigned traits_of_get(const struct flags *flags, unsigned traits)
{
    if (has_any(flags, "cthlxCEOTNR"))
        traits &= ~(unsigned)TRAIT_CACHEABLE;
    if (has_any(flags, "NR"))
        traits &= ~(unsigned)TRAIT_REPEATABLE;
    if (has_any(flags, "cCNR"))
        traits |= TRAIT_VERSIONED;
    if (has_any(flags, "C"))
        traits |= TRAIT_COMPARES;
    if (has_any(flags, "T"))
        return traits | TRAIT_WRITES;
    return has_any(flags, "N") ? traits | TRAIT_WRITES | TRAIT_ONLY_CREATES : traits;
}

static unsigned traits_of(const struct flags *flags, const struct command *command)
{
    unsigned traits = command->traits | (has_any(flags, "Ex") ? TRAIT_NEWER : 0);
    if (command->verb == VERB_MG)
        return traits_of_get(flags, traits);
    bool storing = command->verb == VERB_MS;
    if (has_any(flags, "CI") || (storing && flags->mode && flags->mode != 'S'))
        traits &= ~(unsigned)(TRAIT_REPEATABLE | TRAIT_OVERWRITES | TRAIT_DELETES);
    if (has_any(flags, "x"))
        traits &= ~(unsigned)TRAIT_DELETES;
    if (has_any(flags, "C"))
        traits |= TRAIT_COMPARES;
    else if (storing && flags->mode == 'E')
        traits |= TRAIT_ONLY_CREATES;
    if (command->verb == VERB_MA && command->quiet && has_any(flags, "N"))
        traits |= TRAIT_FENCED;
    return traits;
}

static const char *parse_flags(struct parsed *parsed, const struct span *words, size_t count)
{
    struct command *command = &parsed->command;
    struct flags flags = {.parsed = parsed, .out = parsed->flags};
    const char *error = read_flags(&flags, words, count);
    if (error && (command->verb == VERB_MD || command->verb == VERB_MA))
        return "CLIENT_ERROR invalid or duplicate flag\r\n";
    if (error)
        return error;
    if (flags.mode && command->verb == VERB_MS && !strchr("EAPRS", flags.mode))
        return "CLIENT_ERROR invalid mode for ms M token\r\n";
    if (flags.mode && command->verb == VERB_MA && !strchr("I+D-", flags.mode))
        return "CLIENT_ERROR invalid mode for ma M token\r\n";
    if (flags.long_opaque)
        return "CLIENT_ERROR opaque token too long\r\n";

    command->flags = parsed->flags;
    command->flags_length = (uint16_t)(flags.out - parsed->flags);
    command->quiet = has_any(&flags, "q");
    command->traits = (uint16_t)traits_of(&flags, command);
    return NULL;
}

const char *meta_parse(struct parsed *parsed, const struct span *words, size_t count)
{
    struct command *command = &parsed->command;
    if (count < 2)
        return command->verb == VERB_ME ? ERROR_BAD_FORMAT : ERROR_UNKNOWN_COMMAND;
    if (words[1].length > KEY_MAX)
        return ERROR_BAD_FORMAT;
    command->key = words[1].start;
    command->key_length = (uint8_t)words[1].length;

    if (command->verb == VERB_ME)
        return count > 2 && span_is(words[2], "b") && !decode_key(parsed) ? ERROR_BAD_FORMAT : NULL;
    if (count > META_WORDS_MAX)
        return command->verb == VERB_MG ? "CLIENT_ERROR options flags are too long\r\n"
                                        : "CLIENT_ERROR options flags too long\r\n";
    if (command->verb != VERB_MS)
        return parse_flags(parsed, words + 2, count - 2);

    if (count < 3 || !parse_value_length(words[2], &command->value_length))
        return ERROR_BAD_FORMAT;
    const char *error = parse_flags(parsed, words + 3, count - 3);
    parsed->swallow = error != NULL;
    return error;
}
