#include "config/file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"

char *file_read(const char *path, size_t *length)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    char *text = xmalloc(FILE_SIZE_MAX + 1);
    *length = fread(text, 1, FILE_SIZE_MAX + 1, file);
    int error = ferror(file) ? errno : *length > FILE_SIZE_MAX ? EFBIG : 0;
    fclose(file);
    if (!error)
        return text;
    free(text);
    errno = error;
    return NULL;
}
