/* Heap allocation that ends the process when memory runs out, so callers need no check. */
#pragma once

#include <stdarg.h>
#include <stddef.h>
#include <string.h>

#define ARRAY_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, field) ((type *)((char *)(pointer)-offsetof(type, field)))

/* Passes on what a library allocated, unless it is NULL. */
void *allocated(void *pointer) __attribute__((returns_nonnull));

void *xmalloc(size_t size) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xreallocarray(void *array, size_t count, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
char *xvasprintf(const char *format, va_list arguments)
    __attribute__((format(printf, 1, 0), returns_nonnull));
char *xasprintf(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* In halves, since gcc clears over 80 bytes with `rep stos`, which is slow to start. */
static inline void clear_small(void *memory, size_t size)
{
    memset(memory, 0, size / 2);
    memset((char *)memory + size / 2, 0, size - size / 2);
}
