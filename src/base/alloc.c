#include "base/alloc.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void *allocated(void *pointer)
{
    if (!pointer) {
        fputs("mcring: out of memory\n", stderr);
        abort();
    }
    return pointer;
}

void *xmalloc(size_t size)
{
    return allocated(malloc(size ? size : 1));
}

void *xcalloc(size_t count, size_t size)
{
    return allocated(calloc(count ? count : 1, size));
}

void *xreallocarray(void *array, size_t count, size_t size)
{
    return allocated(reallocarray(array, count ? count : 1, size));
}

char *xstrdup(const char *text)
{
    return allocated(strdup(text));
}

char *xvasprintf(const char *format, va_list arguments)
{
    char *text = NULL;
    return allocated(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = xvasprintf(format, arguments);
    va_end(arguments);
    return text;
}
