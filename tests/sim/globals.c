#include "globals.h"

#include <err.h>
#include <stdlib.h>

#include "arena.h"
#include "program.h"

/* The linker defines these. */
extern char __start_world[], __stop_world[];
extern const struct program *const __start_programs[], *const __stop_programs[];

static char *first_world;
static char *first_statics[PROXIES_MAX];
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

const struct program *program_of(unsigned process)
{
    return __start_programs[process];
}

static char *save(struct range range)
{
    size_t size = (size_t)(range.end - range.start);
    char *saved = pages_map(NULL, size);
    copy(saved, range.start, size);
    return saved;
}

static void restore(struct range range, const char *saved)
{
    copy(range.start, saved, (size_t)(range.end - range.start));
}

void globals_save(void)
{
    if (__stop_programs - __start_programs != PROXIES_MAX)
        errx(EXIT_FAILURE, "the simulator needs %d copies of the proxy", PROXIES_MAX);
    first_world = save((struct range){__start_world, __stop_world});
    for (unsigned i = 0; i < PROXIES_MAX; i++)
        first_statics[i] = save(program_of(i)->statics);
}

void globals_reset_world(void)
{
    restore((struct range){__start_world, __stop_world}, first_world);
}

void globals_reset_proxy(void)
{
    restore(program_of(current)->statics, first_statics[current]);
}

void process_enter(unsigned process)
{
    current = process;
}

unsigned process_current(void)
{
    return current;
}
