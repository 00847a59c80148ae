/*
 * Memory for the request path. Each thread keeps what it gave back, by size, so that a warm worker
 * does not call malloc. Memory must be given back on the thread that took it.
 */
#pragma once

#include <stddef.h>

enum { CACHE_LINE = 64 };

/* What freelist_take(size) really sets aside. */
size_t freelist_round(size_t size);

void *freelist_take(size_t size) __attribute__((returns_nonnull));

/* `size` is the one it was taken with, rounded or not. */
void freelist_give(void *memory, size_t size);

/*
 * With thousands of requests in flight, each has left the processor's cache by its turn. This
 * starts loading a small piece that is about to be used. `memory` may be NULL. Out of line, gcc
 * would take it for a function without effect, and drop the call.
 */
__attribute__((always_inline)) static inline void freelist_prefetch(const void *memory)
{
    enum { SMALL_PIECE = 256 }; /* a request and its key */
    if (!memory)
        return;
#pragma GCC unroll 4
    for (size_t offset = 0; offset < SMALL_PIECE; offset += CACHE_LINE)
        __builtin_prefetch((const char *)memory + offset);
}

/* The bytes that this thread has taken and not given back. */
size_t freelist_in_use(void);

/* Returns to the system what has lain unused since the last call. */
void freelist_trim(void);

/* Frees everything unused, before the thread ends. */
void freelist_empty(void);
