/* The encoding of the journal and the upgrade state: numbers in LEB128, and counted bytes. */
#pragma once

#include "net/address.h"
#include "protocol/text.h"

/* Starts zeroed. */
struct encoder {
    char *bytes;
    size_t length;
    size_t capacity;
};

void encoder_free(struct encoder *out);

static inline struct span encoder_span(const struct encoder *out)
{
    return (struct span){out->bytes, out->length};
}

/* Adds `length` bytes for the caller to fill. */
char *encode_room(struct encoder *out, size_t length);

/* Adds bytes that are encoded already. */
void encode_raw(struct encoder *out, struct span bytes);

void encode_number(struct encoder *out, uint64_t number);
void encode_bytes(struct encoder *out, struct span bytes);

/* NULL is stored as the empty text. */
void encode_text(struct encoder *out, const char *text);

/* Once it has failed, it gives only zeroes and empty texts, so one check at the end will do. */
struct decoder {
    struct span rest;
    bool failed;
};

/* Fails the decoder unless `condition` holds. Returns whether all is still well. */
bool decoder_expect(struct decoder *in, bool condition);

uint64_t decode_number(struct decoder *in);
uint64_t decode_at_most(struct decoder *in, uint64_t most);

/* The length of a list, which the rest of the input must be able to hold. */
size_t decode_count(struct decoder *in);

/* Points into the input. */
struct span decode_bytes(struct decoder *in);

/* For the caller to free. NULL for the empty text. */
char *decode_text(struct decoder *in);

/* False for the empty text. */
bool decode_address(struct decoder *in, struct address *address);
