/*
 * The keys that a sweep or a cleaning has listed and not yet dealt with. It takes only those whose
 * hash is in its slice, and halves the slice when they do not fit. The others are left for another
 * listing.
 */
#pragma once

#include "backend/keydump.h"

#define SLICE_WHOLE (UINT64_C(1) << 32)

/* A range of 32-bit hashes of keys. */
struct slice {
    uint64_t start;
    uint64_t width;
};

struct key_queue {
    struct slice slice;
    size_t count; /* of keys, those already taken included */
    char *bytes;
    size_t capacity;
    size_t filled;
    size_t taken;
};

void key_queue_init(struct key_queue *queue, struct slice slice, size_t capacity);

/* Leaves it empty. */
void key_queue_destroy(struct key_queue *queue);

/* Copies the key in if its hash is in the slice, which may shrink to make room. */
void key_queue_add(struct key_queue *queue, const struct dumped_key *key);

/* False when none is left. The key's text lasts as long as the queue. */
bool key_queue_take(struct key_queue *queue, struct dumped_key *key);

static inline bool key_queue_is_empty(const struct key_queue *queue)
{
    return queue->taken == queue->filled;
}
