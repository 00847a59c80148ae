#include "ring/pymemcache.h"

#include <murmurhash.h>
#include <string.h>

/* It hashes a Python string, by the low byte of each character. Returns the end of the output. */
static uint8_t *put_low_bytes(uint8_t *out, const char *utf8, size_t length)
{
    for (size_t i = 0; i < length && i < HASHED_KEY_MAX; i++) {
        uint8_t byte = (uint8_t)utf8[i];
        if (i > 0 && byte >> 6 == 2 && utf8[i - 1] & 0x80)
            out[-1] = (uint8_t)(out[-1] << 6 | (byte & 0x3f));
        else
            *out++ = byte;
    }
    return out;
}

uint32_t pymemcache_choose(const struct ring_node *nodes, size_t count, const char *key,
                           size_t length)
{
    /* NAME-KEY. The key stays in the middle, and each name goes in front of it. */
    uint8_t text[2 * HASHED_KEY_MAX + 1];
    uint8_t *dash = text + HASHED_KEY_MAX;
    *dash = '-';
    const uint8_t *end = put_low_bytes(dash + 1, key, length);

    uint32_t best = 0;
    int64_t best_score = -1;
    for (uint32_t i = 0; i < count; i++) {
        if (nodes[i].weight == 0)
            continue;
        size_t name_length = strnlen(nodes[i].name, HASHED_KEY_MAX);
        uint8_t *start = memcpy(dash - name_length, nodes[i].name, name_length);
        uint32_t score;
        lmmh_x86_32(start, (unsigned)(end - start), 0, &score);
        if (score > best_score ||
            (score == best_score && strcmp(nodes[i].name, nodes[best].name) > 0)) {
            best = i;
            best_score = score;
        }
    }
    return best;
}
