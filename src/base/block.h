/* A counted run of bytes from the freelist. It belongs to one thread. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct block {
    char *start;
    char *end;
    struct block *next;  /* in an outbuf */
    struct block *whole; /* for a slice, the block that has the bytes */
    uint32_t references;
    uint32_t size; /* of the allocation */
    char bytes[];
};

/* An empty block with room for at least `capacity` bytes. */
struct block *block_new(size_t capacity);
struct block *block_copy(const char *data, size_t length);

/* Shares the bytes of `whole` from `start` to its end. */
struct block *block_slice(struct block *whole, char *start);

/* Makes room for `length` more bytes. `*block` may be NULL, and is replaced when too small. */
void block_reserve(struct block **block, size_t length);
void block_append(struct block **block, const char *data, size_t length);

/* Drops one reference, if `*block` is not NULL, and sets it to NULL. */
void block_release(struct block **block);

static inline struct block *block_retain(struct block *block)
{
    block->references++;
    return block;
}

static inline size_t block_length(const struct block *block)
{
    return (size_t)(block->end - block->start);
}

static inline size_t block_room(const struct block *block)
{
    return block->whole ? 0 : (size_t)((const char *)block + block->size - block->end);
}

static inline size_t block_footprint(const struct block *block)
{
    return block ? block->size : 0;
}
