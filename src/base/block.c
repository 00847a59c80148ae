#include "base/block.h"

#include <assert.h>
#include <string.h>

#include "base/freelist.h"

struct block *block_new(size_t capacity)
{
    size_t size = freelist_round(sizeof(struct block) + capacity);
    assert(size <= UINT32_MAX);
    struct block *block = freelist_take(size);
    *block = (struct block){
        .start = block->bytes, .end = block->bytes, .references = 1, .size = (uint32_t)size};
    return block;
}

struct block *block_copy(const char *data, size_t length)
{
    struct block *block = block_new(length);
    block->end = mempcpy(block->end, data, length);
    return block;
}

struct block *block_slice(struct block *whole, char *start)
{
    struct block *slice = block_new(0);
    slice->start = start;
    slice->end = whole->end;
    slice->whole = block_retain(whole->whole ? whole->whole : whole);
    return slice;
}

void block_reserve(struct block **block, size_t length)
{
    struct block *old = *block;
    if (!old) {
        *block = block_new(length);
    } else if (block_room(old) < length) {
        /* Growing by half keeps many small appends linear. */
        struct block *grown = block_new(block_length(old) + block_length(old) / 2 + length);
        grown->end = mempcpy(grown->end, old->start, block_length(old));
        block_release(block);
        *block = grown;
    }
}

void block_append(struct block **block, const char *data, size_t length)
{
    block_reserve(block, length);
    (*block)->end = mempcpy((*block)->end, data, length);
}

void block_release(struct block **block)
{
    struct block *next = *block;
    *block = NULL;
    while (next && --next->references == 0) {
        struct block *unused = next;
        next = unused->whole;
        freelist_give(unused, unused->size);
    }
}
