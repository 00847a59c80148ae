/* Words, numbers and base64 keys, read exactly as leniently as memcached reads them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "base/block.h"

struct span {
    const char *start;
    size_t length;
};

static inline struct span block_span(const struct block *block)
{
    return (struct span){block->start, block_length(block)};
}

static inline struct span span_after(struct span span, size_t skipped)
{
    return (struct span){span.start + skipped, span.length - skipped};
}

/* Takes the next word off `rest`. Its length is 0 when there is none. */
static inline struct span span_next_word(struct span *rest)
{
    struct span word = *rest;
    while (word.length > 0 && *word.start == ' ')
        word = span_after(word, 1);
    const char *space = memchr(word.start, ' ', word.length);
    size_t length = space ? (size_t)(space - word.start) : word.length;
    *rest = span_after(word, length);
    return (struct span){word.start, length};
}

/* Takes what comes before `separator` off `rest`, and the separator. False if there is none. */
bool span_cut(struct span *rest, char separator, struct span *before);

/* The same for a line that ends with CRLF. */
bool span_next_line(struct span *rest, struct span *line);

static inline struct span span_without_cr(struct span line)
{
    line.length -= line.length > 0 && line.start[line.length - 1] == '\r';
    return line;
}

static inline bool span_is(struct span span, const char *text)
{
    return span.length == strlen(text) && memcmp(span.start, text, span.length) == 0;
}

static inline bool span_starts_with(struct span span, const char *text)
{
    return span.length >= strlen(text) && memcmp(span.start, text, strlen(text)) == 0;
}

/* A 32-bit number is read as 64 bits and cut short, as memcached does. */
bool text_to_u64(struct span word, uint64_t *number);
bool text_to_u32(struct span word, uint32_t *number);
bool text_to_i32(struct span word, int32_t *number);

/* Whether the key holds a byte that would end a word or a line. */
bool text_needs_base64(const char *key, size_t length);

/* Returns the decoded length, or 0. `key` needs room for the length of `word`. */
size_t text_decode_key(struct span word, char *key);

/* These write no NUL, and return the end. */
char *text_put_unsigned(char *out, uint64_t number);
char *text_put_signed(char *out, int64_t number);
char *text_put_base64(char *out, const char *bytes, size_t length);

static inline char *text_put(char *out, const char *text)
{
    return mempcpy(out, text, strlen(text));
}

static inline char *text_put_field(char *out, const char *before, uint64_t number)
{
    return text_put_unsigned(text_put(out, before), number);
}
