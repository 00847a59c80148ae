#include "base/outbuf.h"

#include <sys/param.h>

enum { PAGE = (16 << 10) - sizeof(struct block), SMALL_PAGE = 1024, WORTH_SHARING = 8 << 10 };

static void push(struct outbuf *out, struct block *block)
{
    *(out->tail ? &out->tail->next : &out->head) = block;
    out->tail = block;
    out->length += block_length(block);
}

void outbuf_grow(struct outbuf *out, size_t length)
{
    /* What follows one large value is often only the few bytes before the next. */
    size_t page = out->tail && out->tail->whole ? SMALL_PAGE : PAGE;
    push(out, block_new(MAX(length, page)));
}

void outbuf_append_block(struct outbuf *out, struct block *block)
{
    if (block_length(block) < WORTH_SHARING)
        outbuf_append(out, block->start, block_length(block));
    else
        push(out, block_slice(block, block->start));
}

size_t outbuf_peek(const struct outbuf *out, struct iovec *pieces, size_t capacity)
{
    size_t count = 0;
    for (struct block *block = out->head; block && count < capacity; block = block->next)
        pieces[count++] = (struct iovec){block->start, block_length(block)};
    return count;
}

void outbuf_consume(struct outbuf *out, size_t length)
{
    out->length -= length;
    while (out->head && block_length(out->head) <= length) {
        struct block *spent = out->head;
        length -= block_length(spent);
        out->head = spent->next;
        block_release(&spent);
    }
    if (out->head)
        out->head->start += length;
    else
        out->tail = NULL;
}
