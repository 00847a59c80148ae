#include "protocol/command.h"

#include <sys/param.h>

#include "protocol/cas.h"
#include "protocol/text.h"

#define AS_INFO(identifier, name, traits) {name, sizeof(name) - 1, traits},
const struct verb_info verbs[VERB_COUNT] = {VERB_TABLE(AS_INFO)};

struct command command_make(enum verb verb, const char *key, size_t key_length, const char *flags)
{
    return (struct command){.key = key,
                            .key_length = (uint8_t)key_length,
                            .flags = flags,
                            .flags_length = (uint16_t)strlen(flags),
                            .traits = verbs[verb].traits,
                            .verb = (uint8_t)verb,
                            .base64 = text_needs_base64(key, key_length)};
}

static char *put_key(char *out, const struct command *command)
{
    if (command->base64)
        return text_put_base64(out, command->key, command->key_length);
    return mempcpy(out, command->key, command->key_length);
}

/* Any negative time means "at once", but in 1.5.16 a `touch` far below 0 wraps round to "never". */
static char *put_exptime(char *out, const struct command *command)
{
    return text_put_signed(text_put(out, " "), command->exptime < 0 ? -1 : command->exptime);
}

/* The token that E gives an item is shifted like any other, so that it comes back as it was. */
static char *put_newer_flags(char *out, const struct command *command, uint64_t cas_offset)
{
    struct span rest = {command->flags, command->flags_length};
    for (struct span flag; (flag = span_next_word(&rest)).length > 0;) {
        uint64_t token;
        if (*flag.start == 'E' && text_to_u64(span_after(flag, 1), &token))
            out = text_put_field(out, " E", cas_for_server(token, cas_offset));
        else
            out = mempcpy(text_put(out, " "), flag.start, flag.length);
    }
    return out;
}

static char *put_meta_arguments(char *out, const struct command *command, uint64_t cas_offset)
{
    if (command->traits & TRAIT_VALUE)
        out = text_put_field(out, " ", command->value_length);
    /* 1.6.45 sees the b of an `me` only if a word follows, and else looks up the base64 text. */
    if (command->base64)
        out = text_put(out, command->verb == VERB_ME ? " b b" : " b");
    out = command->traits & TRAIT_NEWER ? put_newer_flags(out, command, cas_offset)
                                        : mempcpy(out, command->flags, command->flags_length);
    if (command->traits & TRAIT_COMPARES)
        out = text_put_field(out, " C", cas_for_server(command->number, cas_offset));
    return command->traits & TRAIT_FENCED ? text_put(out, " q\r\nmn") : out;
}

static char *put_storage_arguments(char *out, const struct command *command, uint64_t cas_offset)
{
    out = text_put_field(out, " ", command->client_flags);
    out = text_put_field(put_exptime(out, command), " ", command->value_length);
    if (command->traits & TRAIT_COMPARES)
        out = text_put_field(out, " ", cas_for_server(command->number, cas_offset));
    return out;
}

char *command_write(char *out, const struct command *command, uint64_t cas_offset)
{
    enum verb verb = command->verb;
    out = mempcpy(out, verbs[verb].name, verbs[verb].name_length);
    if (verb == VERB_GAT || verb == VERB_GATS || (verb == VERB_FLUSH_ALL && command->exptime))
        out = put_exptime(out, command);
    if (command->key_length > 0)
        out = put_key(text_put(out, " "), command);

    if (command->traits & TRAIT_META)
        out = put_meta_arguments(out, command, cas_offset);
    else if (command->traits & TRAIT_VALUE)
        out = put_storage_arguments(out, command, cas_offset);
    else if (verb == VERB_INCR || verb == VERB_DECR)
        out = text_put_field(out, " ", command->number);
    else if (verb == VERB_TOUCH)
        out = put_exptime(out, command);
    else if (verb == VERB_DELETE && span_is(command_key(command), "noreply"))
        out = text_put(out, " 0"); /* or memcached 1.6.45 takes the key for the flag */
    return text_put(out, "\r\n");
}

char *command_write_miss(char *out, const struct command *command)
{
    out = text_put(out, "EN");
    struct span rest = {command->flags, command->flags_length};
    for (struct span flag; (flag = span_next_word(&rest)).length > 0;) {
        if (*flag.start == 'O')
            out = mempcpy(text_put(out, " "), flag.start, flag.length);
        if (*flag.start == 'k')
            out = text_put(put_key(text_put(out, " k"), command), command->base64 ? " b" : "");
    }
    return text_put(out, "\r\n");
}

static bool read_lifetime_flag(struct span flag, int32_t *exptime)
{
    return (*flag.start == 'T' || *flag.start == 'N') && text_to_i32(span_after(flag, 1), exptime);
}

bool command_has_date(const struct command *command)
{
    int32_t exptime;
    struct span rest = {command->flags, command->flags_length};
    for (struct span flag; (flag = span_next_word(&rest)).length > 0;)
        if (read_lifetime_flag(flag, &exptime) && exptime > RELATIVE_EXPTIME_MAX)
            return true;
    return command->exptime > RELATIVE_EXPTIME_MAX;
}

static int32_t capped(const struct command *command, int32_t exptime, int32_t seconds,
                      struct server_time time)
{
    bool is_own = command->traits & TRAIT_OWN;
    int64_t lifetime = exptime > RELATIVE_EXPTIME_MAX && !is_own ? exptime - time.now : exptime;
    if (exptime == 0 || (seconds > 0 && lifetime > seconds))
        return seconds;
    if (exptime <= RELATIVE_EXPTIME_MAX)
        return exptime;
    if (is_own)
        return (int32_t)MIN(time.now + lifetime, INT32_MAX);
    /* By a clock that is not known, the date could lie beyond the cap. */
    if (time.is_guess && seconds > 0)
        return lifetime > 0 ? (int32_t)lifetime : -1;
    return exptime;
}

void command_cap_lifetime(struct command *command, int32_t seconds, struct server_time time,
                          char flags[META_FLAGS_MAX])
{
    command->exptime = capped(command, command->exptime, seconds, time);

    char *out = flags;
    bool stores = command->verb == VERB_MS;
    bool has_lifetime = false;
    struct span rest = {command->flags, command->flags_length};
    for (struct span flag; (flag = span_next_word(&rest)).length > 0;) {
        int32_t exptime;
        *out++ = ' ';
        has_lifetime |= *flag.start == 'T';
        /* `md` with x stores a new, empty item. */
        stores |= command->verb == VERB_MD && *flag.start == 'x';
        if (read_lifetime_flag(flag, &exptime)) {
            *out++ = *flag.start;
            out = text_put_signed(out, capped(command, exptime, seconds, time));
        } else {
            out = mempcpy(out, flag.start, flag.length);
        }
    }
    if (stores && !has_lifetime && seconds > 0)
        out = text_put_signed(text_put(out, " T"), seconds);
    command->flags = flags;
    command->flags_length = (uint16_t)(out - flags);
}
