/* The part of the parser that reads mg, ms, md, ma and me. */
#pragma once

#include "protocol/parsed.h"

/* `words` starts with the verb. Returns the error, or NULL. */
const char *meta_parse(struct parsed *parsed, const struct span *words, size_t count);

/* The length of a data block, for classic commands too. */
static inline bool parse_value_length(struct span word, uint32_t *length)
{
    int32_t number;
    if (!text_to_i32(word, &number) || number < 0 || number > INT32_MAX - 2)
        return false;
    *length = (uint32_t)number;
    return true;
}
