/* The simulator's own memory. Nothing is freed: the next run starts at the beginning again. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Zeroed pages for good, at `wanted` unless that is NULL or taken. */
void *pages_map(void *wanted, size_t size);

/* Once, before globals_save(). */
void arena_prepare(void);

/* Zeroed. */
void *arena_take(size_t size);

/* Bytes that grow at the end. A NUL follows them. */
struct bytes {
    char *start;
    size_t length;
    size_t capacity;
};

void bytes_append(struct bytes *bytes, const void *more, size_t length);
void bytes_print(struct bytes *bytes, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* `label`, then the number. It is much quicker than bytes_print(). */
void bytes_add_number(struct bytes *bytes, const char *label, int64_t number);

/* Removes the first `length` bytes. */
void bytes_consume(struct bytes *bytes, size_t length);
