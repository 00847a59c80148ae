/* What differs between two versions of a pool, in words. */
#pragma once

#include "placement/layout.h"

/* Starts zeroed. */
struct text_list {
    char **items;
    size_t count;
};

/* Takes over `text`. */
void text_list_add(struct text_list *list, char *text);
void text_list_free(struct text_list *list);

/* Adds a phrase for each kind of change that bears on placement. A long list is cut short. */
void changes_describe(struct text_list *phrases, const struct pool *before,
                      const struct pool *after);
