#include "protocol/codec.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"

enum { DIGIT_BITS = 7, MORE = 1 << DIGIT_BITS, FIRST_CAPACITY = 256 };

void encoder_free(struct encoder *out)
{
    free(out->bytes);
    *out = (struct encoder){0};
}

char *encode_room(struct encoder *out, size_t length)
{
    if (!out->bytes || out->length + length > out->capacity) {
        out->capacity = MAX(2 * (out->length + length), FIRST_CAPACITY);
        out->bytes = xreallocarray(out->bytes, out->capacity, 1);
    }
    out->length += length;
    return out->bytes + out->length - length;
}

void encode_raw(struct encoder *out, struct span bytes)
{
    if (bytes.length > 0)
        memcpy(encode_room(out, bytes.length), bytes.start, bytes.length);
}

void encode_number(struct encoder *out, uint64_t number)
{
    for (; number >= MORE; number >>= DIGIT_BITS)
        *encode_room(out, 1) = (char)(number | MORE);
    *encode_room(out, 1) = (char)number;
}

void encode_bytes(struct encoder *out, struct span bytes)
{
    encode_number(out, bytes.length);
    encode_raw(out, bytes);
}

void encode_text(struct encoder *out, const char *text)
{
    encode_bytes(out, (struct span){text, text ? strlen(text) : 0});
}

bool decoder_expect(struct decoder *in, bool condition)
{
    if (!condition)
        *in = (struct decoder){.rest = {"", 0}, .failed = true};
    return !in->failed;
}

uint64_t decode_number(struct decoder *in)
{
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && in->rest.length > 0; shift += DIGIT_BITS) {
        uint8_t byte = (uint8_t)*in->rest.start;
        in->rest = span_after(in->rest, 1);
        number |= (uint64_t)(byte % MORE) << shift;
        if (byte < MORE)
            return number;
    }
    decoder_expect(in, false);
    return 0;
}

uint64_t decode_at_most(struct decoder *in, uint64_t most)
{
    uint64_t number = decode_number(in);
    return decoder_expect(in, number <= most) ? number : 0;
}

size_t decode_count(struct decoder *in)
{
    uint64_t count = decode_number(in);
    return decoder_expect(in, count <= in->rest.length) ? count : 0;
}

struct span decode_bytes(struct decoder *in)
{
    size_t length = decode_count(in);
    struct span bytes = {in->rest.start, length};
    in->rest = span_after(in->rest, length);
    return bytes;
}

char *decode_text(struct decoder *in)
{
    struct span bytes = decode_bytes(in);
    return bytes.length > 0 ? xasprintf("%.*s", (int)bytes.length, bytes.start) : NULL;
}

bool decode_address(struct decoder *in, struct address *address)
{
    char *text = decode_text(in);
    bool found = text && decoder_expect(in, address_parse(address, text) == NULL);
    free(text);
    return found;
}
