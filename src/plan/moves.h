/* How the keys that one pool held are spread over the pool that takes them next. */
#pragma once

#include "placement/layout.h"

struct move {
    uint32_t from; /* indexes of servers in their pools */
    uint32_t to;
    double share;
};

struct moves {
    struct move *list; /* every pair of servers that shares some keys, in no order */
    size_t count;
    char *sampled; /* the shape of the sampled keys, or NULL when the shares are exact */
};

enum { MOVES_SAMPLE_SIZE = 200000 };

/* Both pools have a ring. `prefix` starts the keys in question. The caller frees the pointers. */
struct moves moves_between(const struct pool *before, const struct pool *after, const char *prefix);
