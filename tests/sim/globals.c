#include "globals.h"

#include <stddef.h>

#include "arena.h"

/* The linker defines these. */
extern char __data_start[], _end[], __start_world[], __stop_world[];

static char *saved;

/* memcpy() would trip over the gaps that AddressSanitizer leaves between variables. */
__attribute__((no_sanitize("address", "undefined"))) static void copy(volatile char *to,
                                                                      const char *from, size_t size)
{
    typedef long __attribute__((vector_size(16), aligned(1), may_alias)) chunk;
    size_t done = 0;
    for (; done + sizeof(chunk) <= size; done += sizeof(chunk))
        *(volatile chunk *)(to + done) = *(const chunk *)(from + done);
    for (; done < size; done++)
        to[done] = from[done];
}

static void reset(char *start, const char *end)
{
    copy(start, saved + (start - __data_start), (size_t)(end - start));
}

void globals_save(void)
{
    size_t size = (size_t)(_end - __data_start);
    saved = pages_map(NULL, size);
    copy(saved, __data_start, size);
}

void globals_reset_all(void)
{
    reset(__data_start, _end);
}

void globals_reset_proxy(void)
{
    reset(__data_start, __start_world);
    reset(__stop_world, _end);
}
