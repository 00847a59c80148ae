/*
 * The calls that wait to be written to one server. memcached spends a system call on every get
 * command, so the gets are sent after the other commands, as one line. A write never passes a
 * get of its own key. A duplicate read stands right behind its original, and is not written.
 */
#pragma once

#include "backend/call.h"
#include "base/outbuf.h"

enum { BATCH_FILTER_BITS = 4096 };

struct batch {
    struct call_queue ordered;
    struct call_queue gets[2]; /* by verb: get, gets */
    struct call *trailers[2];  /* in each of those, the first call whose `ahead` is unset */
    unsigned lengths[2];
    uint64_t scope; /* see duplicates.h; or 0 */
    bool has_meta;
    bool needs_clock; /* an expiry date must be capped, which takes the server's time */
    uint64_t positions_in_gets[BATCH_FILTER_BITS / 64]; /* a bit for each key's position */
};

void batch_add(struct batch *batch, struct call *call);

/* Nothing added after this goes before anything added so far. */
void batch_seal(struct batch *batch);

/* Empties the batch onto the end of `calls`, in the order in which it is to be sent. */
void batch_take(struct batch *batch, struct call_queue *calls);

/* Makes `calls`, which came out of the batch, all that is in it. */
void batch_put_back(struct batch *batch, struct call_queue calls);

/* Writes `first` and the calls that follow it. */
void batch_write(struct call *first, struct server_time time, struct outbuf *out);

static inline bool batch_is_empty(const struct batch *batch)
{
    return !batch->ordered.head && !batch->gets[0].head && !batch->gets[1].head;
}
