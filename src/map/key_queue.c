#include "map/key_queue.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"

/* Comes before each key. */
struct __attribute__((packed)) header {
    uint64_t cas;
    uint32_t item_size;
    uint8_t length;
};

void key_queue_init(struct key_queue *queue, struct slice slice, size_t capacity)
{
    *queue = (struct key_queue){.slice = slice, .bytes = xmalloc(capacity), .capacity = capacity};
}

void key_queue_destroy(struct key_queue *queue)
{
    free(queue->bytes);
    *queue = (struct key_queue){0};
}

static bool is_in_slice(const struct key_queue *queue, const struct dumped_key *key)
{
    return (uint32_t)XXH3_64bits(key->text, key->length) - queue->slice.start < queue->slice.width;
}

static bool has_room(const struct key_queue *queue, const struct dumped_key *key)
{
    return queue->filled + sizeof(struct header) + key->length <= queue->capacity;
}

static void put(struct key_queue *queue, const struct dumped_key *key)
{
    if (!is_in_slice(queue, key) || !has_room(queue, key))
        return;
    struct header header = {key->cas, (uint32_t)MIN(key->item_size, UINT32_MAX),
                            (uint8_t)key->length};
    memmove(mempcpy(queue->bytes + queue->filled, &header, sizeof header), key->text, key->length);
    queue->filled += sizeof header + key->length;
    queue->count++;
}

static void halve(struct key_queue *queue)
{
    struct key_queue before = *queue;
    queue->slice.width /= 2;
    queue->count = queue->filled = 0;
    for (struct dumped_key key; key_queue_take(&before, &key);)
        put(queue, &key);
}

void key_queue_add(struct key_queue *queue, const struct dumped_key *key)
{
    while (!has_room(queue, key) && is_in_slice(queue, key) && queue->slice.width > 1)
        halve(queue);
    put(queue, key);
}

bool key_queue_take(struct key_queue *queue, struct dumped_key *key)
{
    if (key_queue_is_empty(queue))
        return false;
    struct header header;
    const char *entry = queue->bytes + queue->taken;
    memcpy(&header, entry, sizeof header);
    *key = (struct dumped_key){.text = entry + sizeof header,
                               .length = header.length,
                               .item_size = header.item_size,
                               .cas = header.cas};
    queue->taken += sizeof header + header.length;
    return true;
}
