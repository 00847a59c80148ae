#include "heap.h"

#include <err.h>
#include <jansson.h>
#include <malloc.h>
#include <sanitizer/asan_interface.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "arena.h"
#include "fake.h"
#include "globals.h"
#include "verdict.h"

FAKE(malloc);
FAKE(calloc);
FAKE(aligned_alloc);
FAKE(realloc);
FAKE(reallocarray);
FAKE(free);
FAKE(strdup);
FAKE(vasprintf);
FAKE(malloc_trim);

/* Neither the kernel nor a sanitizer puts anything here. */
#define HEAP_ADDRESS ((void *)0x50000000)
enum { HEAP_SIZE = 512 << 20, ALIGNMENT = 16, JUNK = 0xa5, JUNK_MAX = 512 };

struct header {
    struct header *previous;
    uint32_t size;
    bool in_use;
    uint8_t process;
};

static char *pages;
static WORLD struct {
    bool open;
    size_t used;
    struct header *last;
    size_t blocks[PROXIES_MAX];                 /* in use */
    const struct header *disowned[PROXIES_MAX]; /* the last from before the process began */
} heap;

void heap_prepare(void)
{
    json_set_alloc_funcs(__wrap_malloc, __wrap_free);
    pages = pages_map(HEAP_ADDRESS, HEAP_SIZE);
    if (pages != HEAP_ADDRESS)
        warnx("the heap is not at its usual address, so seeds may not replay");
}

void heap_open(void)
{
    heap.open = true;
}

void heap_close(void)
{
    ASAN_UNPOISON_MEMORY_REGION(pages, heap.used);
    memset(&heap, 0, sizeof heap);
}

void heap_disown(void)
{
    heap.disowned[process_current()] = heap.last;
    heap.blocks[process_current()] = 0;
}

/* The address is the same in a replay, where a watchpoint on it shows who took the block. */
__attribute__((no_sanitize("address"))) void heap_check_empty(void)
{
    if (heap.blocks[process_current()] == 0)
        return;
    for (struct header *header = heap.last; header != heap.disowned[process_current()];
         header = header->previous)
        if (header->in_use && header->process == process_current())
            verdict_fail(NULL, "%u bytes at %p have leaked", header->size, (void *)(header + 1));
}

static bool is_ours(const void *memory)
{
    return (uintptr_t)memory - (uintptr_t)pages < heap.used;
}

static void *take(size_t alignment, size_t size)
{
    size_t start = roundup(heap.used + sizeof(struct header), alignment);
    size_t end = roundup(start + size, (size_t)ALIGNMENT) + ALIGNMENT;
    if (size > HEAP_SIZE || end > HEAP_SIZE)
        return NULL;
    if (end > HEAP_SIZE / 2)
        verdict_fail(NULL, "something spins: the proxy has allocated %zu bytes", end);
    char *memory = pages + start;
    struct header *header = (struct header *)memory - 1;
    *header = (struct header){heap.last, (uint32_t)size, true, (uint8_t)process_current()};
    heap.last = header;
    heap.blocks[header->process]++;
    ASAN_POISON_MEMORY_REGION(pages + heap.used, end - heap.used);
    ASAN_UNPOISON_MEMORY_REGION(memory, size);
    heap.used = end;
    /* Each block is new, so it is in no cache. */
    for (size_t ahead = 0; ahead < MIN(end - start, JUNK_MAX); ahead += 64)
        __builtin_prefetch(pages + end + 2 * JUNK_MAX - ahead, 1);
    return memset(memory, JUNK, MIN(size, JUNK_MAX));
}

/* Marks the block as free, and returns its size. */
__attribute__((no_sanitize("address"))) static size_t retire(void *memory)
{
    struct header *header = (struct header *)memory - 1;
    if (!header->in_use) {
        warnx("a block was freed twice");
        abort();
    }
    header->in_use = false;
    heap.blocks[header->process]--;
    return header->size;
}

static void spoil(void *memory, size_t size)
{
    memset(memory, JUNK, MIN(size, JUNK_MAX));
    ASAN_POISON_MEMORY_REGION(memory, size);
}

void *__wrap_malloc(size_t size)
{
    return heap.open ? take(ALIGNMENT, size) : __real_malloc(size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
    return heap.open ? take(MAX(alignment, ALIGNMENT), size)
                     : __real_aligned_alloc(alignment, size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    if (!heap.open)
        return __real_calloc(count, size);
    void *memory = take(ALIGNMENT, count * size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

void __wrap_free(void *memory)
{
    if (is_ours(memory))
        spoil(memory, retire(memory));
    else
        __real_free(memory);
}

void *__wrap_realloc(void *memory, size_t size)
{
    if (!memory)
        return __wrap_malloc(size);
    if (!is_ours(memory))
        return __real_realloc(memory, size);
    void *moved = take(ALIGNMENT, size);
    if (moved) {
        size_t old_size = retire(memory);
        memcpy(moved, memory, MIN(size, old_size));
        spoil(memory, old_size);
    }
    return moved;
}

void *__wrap_reallocarray(void *memory, size_t count, size_t size)
{
    return __wrap_realloc(memory, count * size);
}

char *__wrap_strdup(const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = __wrap_malloc(size);
    return copy ? memcpy(copy, text, size) : NULL;
}

int __wrap_vasprintf(char **text, const char *format, va_list arguments)
{
    char *foreign;
    int length = __real_vasprintf(&foreign, format, arguments);
    if (length >= 0) {
        *text = memcpy(__wrap_malloc((size_t)length + 1), foreign, (size_t)length + 1);
        __real_free(foreign);
    }
    return length;
}

int __wrap_malloc_trim(size_t pad)
{
    (void)pad;
    return 0;
}
