/* The NAME=VALUE words that may follow the first on a line such as `server` or `listen`. */
#pragma once

#include "config/draft.h"

struct option_set {
    const char *const *names; /* ends with NULL */
    const char *usage;        /* what the line holds one of, then the names */
    /* Stores the option `names[index]`. Returns NULL, or a phrase that can follow its value. */
    const char *(*store)(void *owner, size_t index, const char *value);
};

/* Makes `weight = 2` one word. `name= zone=a` stays two, so that the empty name is noticed. */
void options_close_up(char *text);

/* Stores each word of `text`, which is closed up and gets cut, or reports what is wrong with it. */
void options_read(struct draft *draft, const char *setting, const struct option_set *set,
                  char *text, void *owner);
