/*
 * For LD_PRELOAD: counts the allocations of the threads named "worker", those that libraries make
 * included. The count is the 64-bit number in the file that $ALLOCATIONS_FILE names.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

static _Atomic uint64_t *count;

__attribute__((constructor)) static void map_count(void)
{
    const char *path = getenv("ALLOCATIONS_FILE");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (file < 0)
        abort();
    count = mmap(NULL, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (count == MAP_FAILED)
        abort();
    close(file);
}

static void note_allocation(void)
{
    char thread[16];
    if (count && prctl(PR_GET_NAME, thread) == 0 && strcmp(thread, "worker") == 0)
        ++*count;
}

/* Defines a function that counts the call, and passes it on to the C library. */
#define COUNTED(type, name, parameters, ...)   \
    type name parameters                       \
    {                                          \
        static __typeof__(name) *_Atomic next; \
        if (!next)                             \
            next = dlsym(RTLD_NEXT, #name);    \
        note_allocation();                     \
        return next(__VA_ARGS__);              \
    }

/* reallocarray(), strdup() and the like go through these. */
COUNTED(void *, malloc, (size_t size), size)
COUNTED(void *, calloc, (size_t nmemb, size_t size), nmemb, size)
COUNTED(void *, realloc, (void *ptr, size_t size), ptr, size)
COUNTED(void *, memalign, (size_t alignment, size_t size), alignment, size)
COUNTED(void *, aligned_alloc, (size_t alignment, size_t size), alignment, size)
COUNTED(int, posix_memalign, (void **memptr, size_t alignment, size_t size), memptr, alignment,
        size)
