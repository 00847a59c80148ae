#include "detect/key_parts.h"

#include <ctype.h>
#include <limits.h>
#include <stdlib.h>

#include "base/alloc.h"

enum { COMMON_TAG_PERCENT = 10, COMMON_PREFIX_PERCENT = 25 };

static const char tags[] = "{}[]()<>::$$||##@@%%..,,;;--__//++==~~^^!!**&&";

static void add(struct key_parts *parts, const struct key_part *part)
{
    parts->list = xreallocarray(parts->list, parts->count + 1, sizeof *parts->list);
    parts->list[parts->count++] = *part;
}

static void add_tags(struct key_parts *parts, const struct sample *sample)
{
    for (const char *tag = tags; *tag; tag += 2) {
        size_t tagged = 0;
        for (const struct sampled_key *key = sample->keys; key < sample->keys + sample->count;
             key++) {
            const char *open = memchr(key->text, tag[0], key->length);
            tagged +=
                open && memchr(open + 1, tag[1], key->length - (size_t)(open + 1 - key->text));
        }
        if (tagged > 0)
            add(parts, &(struct key_part){.tag = {tag[0], tag[1]},
                                          .is_common =
                                              tagged * 100 >= sample->count * COMMON_TAG_PERCENT});
    }
}

/* The byte that most often follows `prefix`, or 0 if none is common that a file could hold. */
static char find_next_byte(const struct sample *sample, const char *prefix)
{
    size_t length = strlen(prefix);
    size_t counts[UCHAR_MAX + 1] = {0};
    for (const struct sampled_key *key = sample->keys; key < sample->keys + sample->count; key++)
        if (key->length > length && memcmp(key->text, prefix, length) == 0)
            counts[(unsigned char)key->text[length]]++;
    int best = 0;
    for (int byte = 1; byte <= UCHAR_MAX; byte++)
        if (isgraph(byte) && byte != '"' && counts[byte] > counts[best])
            best = byte;
    return (char)(counts[best] * 100 >= sample->count * COMMON_PREFIX_PERCENT ? best : 0);
}

struct key_parts key_parts_find(const struct sample *sample)
{
    struct key_parts parts = {0};
    struct key_part part = {.is_common = true};
    add(&parts, &part);
    add_tags(&parts, sample);
    for (size_t i = 0; i < PREFIX_MAX && (part.prefix[i] = find_next_byte(sample, part.prefix));
         i++)
        add(&parts, &part);
    return parts;
}

void key_part_apply(const struct key_part *part, struct guess *guess)
{
    memcpy(guess->rules.hasher.tag, part->tag, sizeof part->tag);
    free(guess->rules.hasher.skip_prefix);
    guess->rules.hasher.skip_prefix = *part->prefix ? xstrdup(part->prefix) : NULL;
}
