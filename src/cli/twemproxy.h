/* A twemproxy YAML file, as pools of names and values. */
#pragma once

#include <stdbool.h>

#include "config/report.h"

/* A list, such as `servers`, gives one entry for each item. */
struct twemproxy_entry {
    char *name;
    char *value;
    int line;
};

struct twemproxy_pool {
    char *name;
    int line;
    struct twemproxy_entry *entries;
    size_t entry_count;
};

struct twemproxy_file {
    struct twemproxy_pool *pools;
    size_t pool_count;
};

/* Reads the file's text, or reports why not. Free `file` either way. */
bool twemproxy_read(struct twemproxy_file *file, struct source *source, const char *text,
                    size_t length);
void twemproxy_free(struct twemproxy_file *file);
