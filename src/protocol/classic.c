#include "protocol/classic.h"

/* 0 if the command lacks the flag. */
static uint64_t number_of(const struct command *command, char letter)
{
    struct span token;
    uint64_t number;
    return command_find_flag(command, letter, &token) && text_to_u64(token, &number) ? number : 0;
}

static enum verb verb_of(const struct command *command)
{
    struct span mode = {"S", 1};
    command_find_flag(command, 'M', &mode);
    if (command->verb == VERB_MG)
        return VERB_TOUCH;
    if (command->verb == VERB_MA)
        return *mode.start == 'D' ? VERB_DECR : VERB_INCR;
    switch (*mode.start) {
    case 'E':
        return VERB_ADD;
    case 'R':
        return VERB_REPLACE;
    case 'A':
        return VERB_APPEND;
    case 'P':
        return VERB_PREPEND;
    default:
        return command->traits & TRAIT_COMPARES ? VERB_CAS : VERB_SET;
    }
}

bool classic_has_form(const struct command *command)
{
    return command->traits & TRAIT_BINARY && !command->base64 &&
           (!(command->traits & TRAIT_COMPARES) || verb_of(command) == VERB_CAS);
}

bool classic_adds_counter(const struct command *command, struct span *initial)
{
    return command->verb == VERB_MA && command_find_flag(command, 'J', initial);
}

char *classic_write(char *out, const struct command *command, uint64_t cas_offset)
{
    struct command first = command_make(verb_of(command), command->key, command->key_length, "");
    first.number = command->verb == VERB_MA ? number_of(command, 'D') : command->number;
    first.client_flags = (uint32_t)number_of(command, 'F');
    first.exptime = command->verb == VERB_MD ? -1 : (int32_t)number_of(command, 'T');
    first.value_length = command->value_length;
    out = command_write(out, &first, cas_offset);
    if (command->verb == VERB_MD)
        return text_put(out, "\r\n");

    struct span initial;
    if (!classic_adds_counter(command, &initial))
        return out;
    struct command add = command_make(VERB_ADD, command->key, command->key_length, "");
    add.exptime = (int32_t)number_of(command, 'N');
    add.value_length = (uint32_t)initial.length;
    return text_put(mempcpy(command_write(out, &add, 0), initial.start, initial.length), "\r\n");
}

bool classic_is_answered_by(const struct command *command, const struct reply *reply)
{
    return reply_suits_verb(reply, verb_of(command));
}
