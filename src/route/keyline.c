#include "route/keyline.h"

#include <sys/param.h>

#include "protocol/cas.h"
#include "protocol/command.h"

size_t keyline_size(const struct dumped_key *key)
{
    return COMMAND_LINE_MAX + key->line.length;
}

/*
 * A dump gives the size of the whole item: memcached's header, the key and its NUL, the value and
 * its CRLF, and a token and flags unless they are 0.
 */
static size_t value_length(const struct dumped_key *key)
{
    enum { HEADER = 48 };
    size_t rest = HEADER + key->length + 1 + 2 + (key->cas ? sizeof(uint64_t) : 0) +
                  (key->client_flags ? sizeof(uint32_t) : 0);
    return key->item_size - MIN(key->item_size, rest);
}

static char *write_cachedump(char *out, const struct dumped_key *key)
{
    out = mempcpy(text_put(out, "ITEM "), key->text, key->length);
    out = text_put_field(out, " [", value_length(key));
    return text_put(text_put_field(out, " b; ", key->expires_at), " s]\r\n");
}

/* The server's own line, since each release has other fields. */
static char *write_metadump(char *out, const struct dumped_key *key, uint64_t cas_offset)
{
    struct span rest = key->line;
    const char *token = memmem(rest.start, rest.length, " cas=", strlen(" cas="));
    if (token) {
        size_t before = (size_t)(token - rest.start);
        out = mempcpy(out, rest.start, before);
        out = text_put_field(out, " cas=", cas_for_client(key->cas, cas_offset));
        rest = span_after(rest, before);
        span_next_word(&rest);
    }
    return text_put(mempcpy(out, rest.start, rest.length), "\n");
}

char *keyline_write(char *out, enum stats_topic format, const struct dumped_key *key,
                    uint64_t cas_offset)
{
    if (format == TOPIC_CACHEDUMP)
        return write_cachedump(out, key);
    if (format == TOPIC_METADUMP)
        return write_metadump(out, key, cas_offset);
    struct command read = command_make(VERB_MG, key->text, key->length, "");
    return command_write(out, &read, 0);
}

const char *keyline_last(enum stats_topic format)
{
    return format == TOPIC_MGDUMP ? "EN\r\n" : "END\r\n";
}
