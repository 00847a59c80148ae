#include "protocol/text.h"

#include <sodium.h>

struct integer {
    uint64_t magnitude;
    bool negative;
};

static bool cut_at(struct span *rest, const char *separator, size_t length, struct span *before)
{
    if (!separator)
        return false;
    *before = (struct span){rest->start, (size_t)(separator - rest->start)};
    *rest = span_after(*rest, before->length + length);
    return true;
}

bool span_cut(struct span *rest, char separator, struct span *before)
{
    return cut_at(rest, memchr(rest->start, separator, rest->length), 1, before);
}

bool span_next_line(struct span *rest, struct span *line)
{
    return cut_at(rest, memmem(rest->start, rest->length, "\r\n", 2), 2, line);
}

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

/* strtoull() needs a NUL, and words are parsed where they lie. */
static bool read_integer(struct span word, struct integer *integer)
{
    const char *at = word.start;
    const char *end = at + word.length;
    while (at < end && is_space(*at))
        at++;
    bool negative = at < end && *at == '-';
    if (at < end && (*at == '-' || *at == '+'))
        at++;
    const char *digits = at;
    uint64_t magnitude = 0;
    for (; at < end && *at >= '0' && *at <= '9'; at++)
        if (__builtin_mul_overflow(magnitude, 10, &magnitude) ||
            __builtin_add_overflow(magnitude, (unsigned)(*at - '0'), &magnitude))
            return false;
    *integer = (struct integer){magnitude, negative};
    return at > digits && (at == end || is_space(*at));
}

static uint64_t wrapped(struct integer integer)
{
    return integer.negative ? -integer.magnitude : integer.magnitude;
}

bool text_to_u64(struct span word, uint64_t *number)
{
    struct integer integer;
    if (!read_integer(word, &integer))
        return false;
    *number = wrapped(integer);
    return *number <= INT64_MAX || !memchr(word.start, '-', word.length);
}

bool text_to_u32(struct span word, uint32_t *number)
{
    uint64_t wide;
    if (!text_to_u64(word, &wide))
        return false;
    *number = (uint32_t)wide;
    return true;
}

bool text_to_i32(struct span word, int32_t *number)
{
    struct integer integer;
    if (!read_integer(word, &integer) || integer.magnitude > (uint64_t)INT64_MAX + integer.negative)
        return false;
    *number = (int32_t)wrapped(integer);
    return true;
}

bool text_needs_base64(const char *key, size_t length)
{
    return memchr(key, ' ', length) || memchr(key, '\n', length) || memchr(key, '\0', length);
}

/* Unlike a library's decoder, memcached skips foreign bytes and takes padding anywhere. */
size_t text_decode_key(struct span word, char *key)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/=";
    size_t symbols = 0;
    size_t length = 0;
    size_t padding = 0;
    uint32_t group = 0;
    bool ended = false;
    for (size_t i = 0; i < word.length; i++) {
        const char *symbol = memchr(alphabet, word.start[i], sizeof alphabet - 1);
        symbols += symbol != NULL;
        if (!symbol || ended)
            continue;
        padding += *symbol == '=';
        group = group << 6 | (uint32_t)(symbol - alphabet) % 64;
        if (symbols % 4 == 0) {
            for (int shift = 16; shift >= 0; shift -= 8)
                key[length++] = (char)(group >> shift);
            ended = padding > 0;
        }
    }
    return symbols % 4 == 0 && padding <= 2 ? length - padding : 0;
}

char *text_put_unsigned(char *out, uint64_t number)
{
    char *end = out + 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        end++;
    for (char *digit = end; digit > out; number /= 10)
        *--digit = (char)('0' + number % 10);
    return end;
}

char *text_put_signed(char *out, int64_t number)
{
    if (number < 0)
        *out++ = '-';
    return text_put_unsigned(out, number < 0 ? -(uint64_t)number : (uint64_t)number);
}

char *text_put_base64(char *out, const char *bytes, size_t length)
{
    size_t size = sodium_base64_encoded_len(length, sodium_base64_VARIANT_ORIGINAL);
    sodium_bin2base64(out, size, (const unsigned char *)bytes, length,
                      sodium_base64_VARIANT_ORIGINAL);
    return out + size - 1;
}
