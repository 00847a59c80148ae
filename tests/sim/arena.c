#include "arena.h"

#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "globals.h"

enum { ARENA_SIZE = 256 << 20, PRINTED_MAX = 512 };

static char *arena;
static WORLD size_t used;

void *pages_map(void *wanted, size_t size)
{
    void *pages = mmap(wanted, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        err(EXIT_FAILURE, "cannot map %zu bytes", size);
    return pages;
}

void arena_prepare(void)
{
    arena = pages_map(NULL, ARENA_SIZE);
}

void *arena_take(size_t size)
{
    char *memory = arena + used;
    used += roundup(size, _Alignof(max_align_t));
    if (used > ARENA_SIZE)
        errx(EXIT_FAILURE, "the simulator's arena is full");
    return memset(memory, 0, size);
}

void bytes_append(struct bytes *bytes, const void *more, size_t length)
{
    if (bytes->length + length >= bytes->capacity) {
        bytes->capacity = 2 * (bytes->length + length) + 32;
        char *larger = arena_take(bytes->capacity);
        bytes->start = bytes->length ? memcpy(larger, bytes->start, bytes->length) : larger;
    }
    if (length > 0)
        memcpy(bytes->start + bytes->length, more, length);
    bytes->length += length;
    bytes->start[bytes->length] = '\0';
}

void bytes_print(struct bytes *bytes, const char *format, ...)
{
    char text[PRINTED_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    bytes_append(bytes, text, strlen(text));
}

void bytes_add_number(struct bytes *bytes, const char *label, int64_t number)
{
    char digits[24];
    char *start = digits + sizeof digits;
    for (int64_t left = number; left != 0 || start == digits + sizeof digits; left /= 10)
        *--start = (char)('0' + llabs(left % 10));
    if (number < 0)
        *--start = '-';
    bytes_append(bytes, label, strlen(label));
    bytes_append(bytes, start, (size_t)(digits + sizeof digits - start));
}

void bytes_consume(struct bytes *bytes, size_t length)
{
    if (length == 0)
        return;
    bytes->length -= length;
    memmove(bytes->start, bytes->start + length, bytes->length + 1);
}
