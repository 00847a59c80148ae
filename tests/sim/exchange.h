/* One command that a model memcached has been sent, and its reply. */
#pragma once

#include "store.h"

enum { WORDS_MAX = 400 };

struct exchange {
    struct store *store;
    char *words[WORDS_MAX + 1]; /* NULL follows the last */
    size_t count;
    const char *data; /* of a storage command */
    size_t data_length;
    struct bytes *reply;
};
