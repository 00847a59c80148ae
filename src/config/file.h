/* Reading a small file whole. */
#pragma once

#include <stddef.h>

enum { FILE_SIZE_MAX = 4 << 20 };

/* The caller frees it. NULL, with errno set, on failure: EFBIG past FILE_SIZE_MAX. */
char *file_read(const char *path, size_t *length);
