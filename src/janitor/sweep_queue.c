#include "janitor/sweep_queue.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"

/* Comes before each key. */
struct __attribute__((packed)) header {
    uint32_t item_size;
    uint8_t length;
};

void backlog_init(struct backlog *backlog, struct slice slice, size_t capacity)
{
    *backlog = (struct backlog){.slice = slice, .bytes = xmalloc(capacity), .capacity = capacity};
}

void backlog_destroy(struct backlog *backlog)
{
    free(backlog->bytes);
    *backlog = (struct backlog){0};
}

static bool is_in_slice(const struct backlog *backlog, const struct dumped_key *key)
{
    return (uint32_t)XXH3_64bits(key->text, key->length) - backlog->slice.start <
           backlog->slice.width;
}

static bool has_room(const struct backlog *backlog, const struct dumped_key *key)
{
    return backlog->filled + sizeof(struct header) + key->length <= backlog->capacity;
}

static void put(struct backlog *backlog, const struct dumped_key *key)
{
    if (!is_in_slice(backlog, key) || !has_room(backlog, key))
        return;
    struct header header = {(uint32_t)MIN(key->item_size, UINT32_MAX), (uint8_t)key->length};
    memmove(mempcpy(backlog->bytes + backlog->filled, &header, sizeof header), key->text,
            key->length);
    backlog->filled += sizeof header + key->length;
    backlog->count++;
}

static void halve(struct backlog *backlog)
{
    struct backlog before = *backlog;
    backlog->slice.width /= 2;
    backlog->count = backlog->filled = 0;
    for (struct dumped_key key; backlog_take(&before, &key);)
        put(backlog, &key);
}

void backlog_add(struct backlog *backlog, const struct dumped_key *key)
{
    while (!has_room(backlog, key) && is_in_slice(backlog, key) && backlog->slice.width > 1)
        halve(backlog);
    put(backlog, key);
}

bool backlog_take(struct backlog *backlog, struct dumped_key *key)
{
    if (backlog_is_empty(backlog))
        return false;
    struct header header;
    const char *entry = backlog->bytes + backlog->taken;
    memcpy(&header, entry, sizeof header);
    *key = (struct dumped_key){entry + sizeof header, header.length, header.item_size};
    backlog->taken += sizeof header + header.length;
    return true;
}
