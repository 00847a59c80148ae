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

struct backlog {
    struct slice slice;
    size_t count; /* of keys, those already taken included */
    char *bytes;
    size_t capacity;
    size_t filled;
    size_t taken;
};

void backlog_init(struct backlog *backlog, struct slice slice, size_t capacity);

/* Leaves it empty. */
void backlog_destroy(struct backlog *backlog);

void backlog_add(struct backlog *backlog, const struct dumped_key *key);

/* False when none is left. The key's text lasts as long as the backlog. */
bool backlog_take(struct backlog *backlog, struct dumped_key *key);

static inline bool backlog_is_empty(const struct backlog *backlog)
{
    return backlog->taken == backlog->filled;
}
