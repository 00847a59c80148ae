/* The parts of the sampled keys that a client may have hashed: all, a tag, or all but a prefix. */
#pragma once

#include "detect/guess.h"

enum { PREFIX_MAX = 64 };

struct key_part {
    char tag[2];
    char prefix[PREFIX_MAX + 1];
    bool is_common; /* so many keys have it that no placement could be made out without it */
};

struct key_parts {
    struct key_part *list; /* the whole key is first; for the caller to free */
    size_t count;
};

struct key_parts key_parts_find(const struct sample *sample);

/* Replaces the guess's tag and prefix. */
void key_part_apply(const struct key_part *part, struct guess *guess);
