#include "values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "random.h"
#include "verdict.h"

#define EDIT_BITS ((UINT64_C(1) << EDITS_MAX) - 1)
#define DOWN_BITS (UINT64_C(0xaaaaaaaaaaaaaaaa) & EDIT_BITS) /* these start out set */

struct bytes value_for(const struct operation *write)
{
    struct bytes value = {0};
    if (write->key->is_counter) {
        bytes_print(&value, "%" PRIu64, (uint64_t)write->id << EDITS_MAX | DOWN_BITS);
    } else if (write->action == ACTION_EDIT) {
        bytes_print(&value, "e%d;", __builtin_ctzll(write->edit));
    } else {
        bytes_print(&value, "v%u;", write->id);
        /* Large values take another path through the proxy's buffers. */
        for (uint64_t i = one_in(100) ? random_scale(1, 300) : 0; i > 0; i--)
            bytes_append(&value, (char[64]){[0 ... 63] = '.'}, 64);
    }
    return value;
}

bool value_next_edit_is_down(const struct key *key)
{
    return DOWN_BITS >> key->edit_count & 1;
}

static const struct operation *origin_numbered(uint64_t id)
{
    return id < history.operation_count ? history.operations[id] : NULL;
}

static struct version decode_counter(const char *text, size_t length)
{
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    return (struct version){end == text + length ? origin_numbered(number >> EDITS_MAX) : NULL,
                            (number & EDIT_BITS) ^ DOWN_BITS};
}

static struct version decode_text(const char *text, size_t length)
{
    struct version version = {0};
    for (const char *part = text; part < text + length; part += strspn(part, ".")) {
        char *end;
        uint64_t number = strtoull(part + 1, &end, 10);
        if (*end == ';' && *part == 'v' && !version.origin)
            version.origin = origin_numbered(number);
        else if (*end == ';' && *part == 'e' && number < EDITS_MAX &&
                 !(version.edits >> number & 1))
            version.edits |= UINT64_C(1) << number;
        else
            return (struct version){0};
        part = end + 1;
    }
    return version;
}

struct version value_decode(const struct key *key, const char *text, size_t length)
{
    struct version version =
        key->is_counter ? decode_counter(text, length) : decode_text(text, length);
    if (version.origin && version.origin->key == key && version.edits >> key->edit_count == 0)
        return version;
    verdict_fail(key->name, "nobody gave %s the value %.*s", key->name, (int)MIN(length, 80), text);
    return (struct version){0};
}
