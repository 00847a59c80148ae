/* Bytes waiting for a socket. Small pieces are copied together, and large blocks are shared. */
#pragma once

#include <string.h>
#include <sys/uio.h>

#include "base/block.h"

struct outbuf {
    struct block *head;
    struct block *tail;
    size_t length;
};

void outbuf_grow(struct outbuf *out, size_t length);

/* Where up to `length` bytes may be written. outbuf_commit() then says where they ended. */
static inline char *outbuf_reserve(struct outbuf *out, size_t length)
{
    if (!out->tail || block_room(out->tail) < length)
        outbuf_grow(out, length);
    return out->tail->end;
}

static inline void outbuf_commit(struct outbuf *out, char *end)
{
    out->length += (size_t)(end - out->tail->end);
    out->tail->end = end;
}

static inline void outbuf_append(struct outbuf *out, const char *data, size_t length)
{
    outbuf_commit(out, mempcpy(outbuf_reserve(out, length), data, length));
}

static inline void outbuf_append_text(struct outbuf *out, const char *text)
{
    outbuf_append(out, text, strlen(text));
}

/* The caller keeps its reference, and must not change the block's bytes afterwards. */
void outbuf_append_block(struct outbuf *out, struct block *block);

/* Points `pieces` at the first bytes, and returns how many it filled. */
size_t outbuf_peek(const struct outbuf *out, struct iovec *pieces, size_t capacity);
void outbuf_consume(struct outbuf *out, size_t length);

/* What it keeps alive: a shared block stays whole until its last byte has gone. */
static inline size_t outbuf_footprint(const struct outbuf *out)
{
    const struct block *first = out->head;
    return out->length + (first && first->whole ? (size_t)(first->start - first->whole->bytes) : 0);
}

static inline void outbuf_clear(struct outbuf *out)
{
    outbuf_consume(out, out->length);
}
