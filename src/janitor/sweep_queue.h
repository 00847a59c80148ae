/*
 * The keys that a sweep has listed and not yet dealt with. It takes only those whose hash is in its
 * slice, and halves the slice when they do not fit. The others are left for another listing.
 */
#pragma once

#include "backend/keydump.h"

#define SLICE_WHOLE (UINT64_C(1) << 32)

struct slice {
    uint64_t start;
    uint64_t width;
};

struct sweep_queue {
    struct slice slice;
    size_t count; /* of keys, those already taken included */
    char *bytes;
    size_t capacity;
    size_t filled;
    size_t taken;
};

void sweep_queue_init(struct sweep_queue *queue, struct slice slice, size_t capacity);

/* Leaves it empty. */
void sweep_queue_destroy(struct sweep_queue *queue);

void sweep_queue_add(struct sweep_queue *queue, const struct dumped_key *key);

/* False when none is left. The key's text lasts as long as the queue. */
bool sweep_queue_take(struct sweep_queue *queue, struct dumped_key *key);

static inline bool sweep_queue_is_empty(const struct sweep_queue *queue)
{
    return queue->taken == queue->filled;
}
