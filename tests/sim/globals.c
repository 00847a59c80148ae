#include "globals.h"

#include <err.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#include "arena.h"

/* The shelf of the process that runs is a hole, so it must lie where mmap() never looks for room.
 */
#define SHELVES_ADDRESS ((void *)0x48000000)

/* The linker defines these. */
extern char __data_start[], _end[], __start_world[], __stop_world[];

/* The proxy's variables lie on both sides of the world's. */
static struct region {
    char *start;
    char *pages; /* the whole ones, which are remapped: to copy them would take most of a run */
    char *pages_end;
    char *end;
} regions[2];

static char *saved;
static char *shelves[PROXIES_MAX]; /* for each process's variables, while another runs */
static WORLD unsigned current;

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

static void move_pages(char *to, char *from, size_t size)
{
    if (size > 0 && mremap(from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) == MAP_FAILED)
        err(EXIT_FAILURE, "cannot move a process's variables");
}

static struct region region_between(char *start, char *end, size_t page)
{
    char *pages = MIN(start + -(uintptr_t)start % page, end);
    return (struct region){start, pages, MAX(end - (uintptr_t)end % page, pages), end};
}

void globals_save(void)
{
    size_t size = (size_t)(_end - __data_start);
    size_t page = (size_t)getpagesize();
    regions[0] = region_between(__data_start, __start_world, page);
    regions[1] = region_between(__stop_world, _end, page);
    size_t width = roundup(size, page) + page;
    char *rack = pages_map(SHELVES_ADDRESS, PROXIES_MAX * width);
    if (rack != SHELVES_ADDRESS)
        errx(EXIT_FAILURE, "the address for the processes' variables is taken");
    for (size_t i = 0; i < PROXIES_MAX; i++)
        shelves[i] = rack + i * width + (uintptr_t)__data_start % page;
    saved = pages_map(NULL, size);
    copy(saved, __data_start, size);
    for (size_t i = 0; i < PROXIES_MAX; i++)
        copy(shelves[i], saved, size);
    /* The loader has left them in several mappings, and mremap() takes only one. */
    for (size_t i = 0; i < 2; i++) {
        size_t length = (size_t)(regions[i].pages_end - regions[i].pages);
        char *pages = pages_map(NULL, length + page);
        copy(pages, regions[i].pages, length);
        move_pages(regions[i].pages, pages, length);
    }
}

void globals_reset_all(void)
{
    process_enter(0);
    reset(__data_start, _end);
}

void globals_reset_proxy(void)
{
    reset(__data_start, __start_world);
    reset(__stop_world, _end);
}

static void exchange_bytes(char *start, const char *end, char *out, const char *in)
{
    copy(out + (start - __data_start), start, (size_t)(end - start));
    copy(start, in + (start - __data_start), (size_t)(end - start));
}

/* By value, since `regions` itself may be among the pages that are gone for a moment. */
static void exchange(struct region region, char *out, char *in)
{
    size_t size = (size_t)(region.pages_end - region.pages);
    exchange_bytes(region.start, region.pages, out, in);
    exchange_bytes(region.pages_end, region.end, out, in);
    move_pages(out + (region.pages - __data_start), region.pages, size);
    move_pages(region.pages, in + (region.pages - __data_start), size);
}

void process_enter(unsigned process)
{
    for (size_t i = 0; i < 2 && process != current; i++)
        exchange(regions[i], shelves[current], shelves[process]);
    current = process;
}

unsigned process_current(void)
{
    return current;
}
