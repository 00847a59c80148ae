/*
 * Lets one function both write and read a record of the upgrade state, so that the two cannot drift
 * apart. Each of these writes its variable to `out`, or else reads it from `in`.
 */
#pragma once

#include "base/alloc.h"
#include "protocol/codec.h"

struct fields {
    struct encoder *out;
    struct decoder *in;
};

/* An enum is stored as its place in a list of its values. A list may grow only at its end. */
struct codes {
    const uint16_t *values;
    size_t count;
};

#define CODES(...)                                                                 \
    {                                                                              \
        (const uint16_t[]){__VA_ARGS__}, ARRAY_LENGTH(((uint16_t[]){__VA_ARGS__})) \
    }

static inline size_t code_of(struct codes codes, uint64_t value)
{
    size_t code = codes.count - 1;
    while (code > 0 && codes.values[code] != value)
        code--;
    return code;
}

/* The comma drops _Atomic from the type. */
#define FIELD_AS(f, variable, stored, read)               \
    ((f).out ? encode_number((f).out, (uint64_t)(stored)) \
             : (void)((variable) = (__typeof__((void)0, variable))(read)))

#define FIELD(f, variable) FIELD_AS(f, variable, variable, decode_number((f).in))

#define ENUM_FIELD(f, variable, codes)              \
    FIELD_AS(f, variable, code_of(codes, variable), \
             (codes).values[decode_at_most((f).in, (codes).count - 1)])

/* A text that is read is the caller's to free. NULL is stored as the empty text. */
#define TEXT_FIELD(f, variable) \
    ((f).out ? encode_text((f).out, variable) : (void)((variable) = decode_text((f).in)))

/* One that is read points into the input. */
static inline void span_field(struct fields f, struct span *span)
{
    if (f.out)
        encode_bytes(f.out, *span);
    else
        *span = decode_bytes(f.in);
}

/* The length of a list. Returns `count`, or the one that is read. */
static inline size_t count_field(struct fields f, size_t count)
{
    FIELD_AS(f, count, count, decode_count(f.in));
    return count;
}
