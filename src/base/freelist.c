#include "base/freelist.h"

#include <malloc.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

#include "base/alloc.h"

/* Sizes go 64, 96, 128, 192, 256 and so on. Larger memory than the last is never kept. */
enum { SIZE_CLASSES = 31, LARGEST_SMALL = 512, LARGEST_CLASS = 2 << 20, WORTH_RETURNING = 1 << 20 };

#ifdef __SANITIZE_ADDRESS__
enum { SPARE_LIMIT = 0 }; /* reuse would hide use after free */
#else
enum { SPARE_LIMIT = 16 << 20 };
#endif

/* A piece that has left the cache takes as long to load as this many take to use. */
enum { PREFETCH_DISTANCE = 4 };

/* An array, since a list through the pieces would wait for each to load. */
struct stack {
    void **spares;
    size_t capacity;
    size_t count;
    size_t fewest; /* since the last trim */
};

static _Thread_local struct {
    struct stack stacks[SIZE_CLASSES];
    size_t in_use;
    size_t spare;
    size_t freed;
} memory_of_thread;

static unsigned class_of(size_t size)
{
    /* Requests and small replies, in steps of 32 bytes. */
    static const uint8_t common[] = {0, 0, 0, 1, 2, 3, 3, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6};
    if (size <= LARGEST_SMALL)
        return common[(size + 31) / 32];
    size_t last_byte = size - 1;
    unsigned top_bit = 63 - (unsigned)__builtin_clzll(last_byte);
    return 2 * (top_bit - 5) + (unsigned)(last_byte >> (top_bit - 1) & 1) - 1;
}

static size_t size_of(unsigned size_class)
{
    return (size_t)(2 + size_class % 2) << (5 + size_class / 2);
}

size_t freelist_round(size_t size)
{
    return size > LARGEST_CLASS ? size : size_of(class_of(size));
}

static inline void *stack_pop(struct stack *stack, size_t size)
{
    if (stack->count > PREFETCH_DISTANCE)
        freelist_prefetch(stack->spares[stack->count - 1 - PREFETCH_DISTANCE]);
    if (--stack->count < stack->fewest)
        stack->fewest = stack->count;
    memory_of_thread.spare -= size;
    return stack->spares[stack->count];
}

/* A small piece then takes a cache line less. */
__attribute__((noinline)) static void *take_new(size_t size)
{
    bool is_aligned = size <= LARGEST_SMALL && size % CACHE_LINE == 0;
    return is_aligned ? allocated(aligned_alloc(CACHE_LINE, size)) : xmalloc(size);
}

void *freelist_take(size_t size)
{
    if (size > LARGEST_CLASS) {
        memory_of_thread.in_use += size;
        return take_new(size);
    }
    unsigned size_class = class_of(size);
    size_t rounded = size_of(size_class);
    struct stack *stack = &memory_of_thread.stacks[size_class];
    memory_of_thread.in_use += rounded;
    return stack->count > 0 ? stack_pop(stack, rounded) : take_new(rounded);
}

static void discard(void *memory, size_t size)
{
    memory_of_thread.freed += size;
    free(memory);
}

__attribute__((noinline)) static void stack_grow_and_push(struct stack *stack, void *memory)
{
    stack->capacity = 2 * stack->capacity + 16;
    stack->spares = xreallocarray(stack->spares, stack->capacity, sizeof *stack->spares);
    stack->spares[stack->count++] = memory;
}

void freelist_give(void *memory, size_t size)
{
    unsigned size_class = class_of(size);
    size_t rounded = size > LARGEST_CLASS ? size : size_of(size_class);
    memory_of_thread.in_use -= rounded;
    if (size > LARGEST_CLASS || memory_of_thread.spare + rounded > SPARE_LIMIT) {
        discard(memory, rounded);
        return;
    }
    struct stack *stack = &memory_of_thread.stacks[size_class];
    memory_of_thread.spare += rounded;
    if (stack->count < stack->capacity)
        stack->spares[stack->count++] = memory;
    else
        stack_grow_and_push(stack, memory);
}

size_t freelist_in_use(void)
{
    return memory_of_thread.in_use;
}

static void discard_unused(void)
{
    for (unsigned size_class = 0; size_class < SIZE_CLASSES; size_class++) {
        struct stack *stack = &memory_of_thread.stacks[size_class];
        for (size_t unused = stack->fewest; unused > 0 && stack->count > 0; unused--)
            discard(stack_pop(stack, size_of(size_class)), size_of(size_class));
        stack->fewest = stack->count;
    }
}

void freelist_trim(void)
{
    size_t freed_earlier = memory_of_thread.freed;
    discard_unused();
    /* Wait for the burst to end: while it lasts, the pages would only be faulted in again. */
    if (freed_earlier >= WORTH_RETURNING && memory_of_thread.in_use < freed_earlier) {
        memory_of_thread.freed = 0;
        malloc_trim(0);
    }
}

void freelist_empty(void)
{
    while (memory_of_thread.spare > 0)
        discard_unused();
    for (unsigned size_class = 0; size_class < SIZE_CLASSES; size_class++) {
        free(memory_of_thread.stacks[size_class].spares);
        memory_of_thread.stacks[size_class] = (struct stack){0};
    }
}
