#include "config/values.h"

#include <ctype.h>
#include <jansson.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "ring/ring.h"

enum { WORD_MAX = 250, THOUSAND = 1000 };

struct unit {
    uint64_t scale;
    const char *spellings[6];
};

static const struct unit time_units[] = {
    {1, {"us", "\u00b5s", "usec", "microsecond", "microseconds"}},
    {MILLISECOND, {"ms", "msec", "millisecond", "milliseconds"}},
    {SECOND, {"s", "sec", "secs", "second", "seconds"}},
    {60 * SECOND, {"m", "min", "mins", "minute", "minutes"}},
    {3600 * SECOND, {"h", "hour", "hours"}},
    {86400 * SECOND, {"d", "day", "days"}},
    {0},
};

static const struct unit size_units[] = {
    {1, {"", "b", "bytes"}},
    {1 << 10, {"k", "kb", "ki", "kib"}},
    {1 << 20, {"m", "mb", "mi", "mib"}},
    {1 << 30, {"g", "gb", "gi", "gib"}},
    {0},
};

bool value_is_among(const char *word, const char *const *words)
{
    while (*words && strcasecmp(*words, word) != 0)
        words++;
    return *words;
}

static uint64_t multiply_add(uint64_t value, uint64_t factor, uint64_t addend)
{
    return value > (UINT64_MAX - addend) / factor ? UINT64_MAX : value * factor + addend;
}

struct decimal {
    uint64_t whole;
    uint64_t thousandths;
    const char *rest;
};

/* Integer arithmetic, since a weight's last decimal decides where keys go. */
static bool read_decimal(const char *text, struct decimal *number)
{
    *number = (struct decimal){0};
    if (!isdigit((unsigned char)text[text[0] == '.']))
        return false;
    for (; isdigit((unsigned char)*text); text++)
        number->whole = multiply_add(number->whole, 10, (uint64_t)(*text - '0'));
    if (*text == '.') {
        text++;
        for (uint64_t place = THOUSAND / 10; place && isdigit((unsigned char)*text); place /= 10)
            number->thousandths += place * (uint64_t)(*text++ - '0');
        text += strspn(text, "0");
    }
    number->rest = text + strspn(text, BLANKS);
    return true;
}

static uint64_t scale_decimal(const struct decimal *number, uint64_t scale)
{
    return multiply_add(number->whole, scale, number->thousandths * scale / THOUSAND);
}

static bool read_quantity(const char *text, const struct unit *units, uint64_t *quantity)
{
    struct decimal number;
    if (!read_decimal(text, &number))
        return false;
    while (units->scale && !value_is_among(number.rest, units->spellings))
        units++;
    /* Refuse 1.024 without a unit: the dot may be a thousands separator. */
    if (!units->scale || (units->scale == 1 && strchr(text, '.')))
        return false;
    *quantity = scale_decimal(&number, units->scale);
    return true;
}

const char *value_count(const char *text, uint64_t *count)
{
    static const struct unit bare[] = {{1, {""}}, {0}};
    return read_quantity(text, bare, count) ? NULL : "is not a whole number: write digits only";
}

const char *value_duration(const char *text, uint64_t *microseconds)
{
    if (!value_count(text, microseconds))
        return *microseconds ? "needs a unit, as in 250ms, 2s or 5m" : NULL;
    if (!read_quantity(text, time_units, microseconds))
        return "is not a duration: write a number and one of ms, s, m, h or d";
    return NULL;
}

const char *value_size(const char *text, uint64_t *bytes)
{
    if (!read_quantity(text, size_units, bytes))
        return "is not a size: write a number of bytes, or one with k, M or G";
    return NULL;
}

const char *value_weight(const char *text, uint64_t *thousandths)
{
    struct decimal number;
    if (!read_decimal(text, &number) || *number.rest)
        return "is not a number such as 2 or 0.5, with three decimals at most";
    *thousandths = scale_decimal(&number, WEIGHT_UNIT);
    return NULL;
}

const char *value_boolean(const char *text, bool *truth)
{
    *truth = value_is_among(text, (const char *const[]){"yes", "on", "true", NULL});
    if (!*truth && !value_is_among(text, (const char *const[]){"no", "off", "false", NULL}))
        return "is neither yes nor no";
    return NULL;
}

const char *value_word(const char *text)
{
    if (!*text)
        return "is empty";
    if (!value_is_text(text))
        return "holds a control character, or bytes that are not UTF-8";
    if (strpbrk(text, BLANKS))
        return "must be one word, without spaces";
    return strlen(text) > WORD_MAX ? "is longer than 250 bytes" : NULL;
}

bool value_is_utf8(const char *text)
{
    json_t *string = json_string(text);
    bool valid = string;
    json_decref(string);
    return valid;
}

bool value_is_text(const char *text)
{
    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        bool c1_or_no_break_space = byte[0] == 0xc2 && byte[1] <= 0xa0;
        if ((iscntrl(*byte) && *byte != '\t') || c1_or_no_break_space)
            return false;
    }
    return value_is_utf8(text);
}

char *value_trim(char *text)
{
    text += strspn(text, BLANKS);
    for (size_t end = strlen(text); end > 0 && strchr(BLANKS, text[end - 1]); end--)
        text[end - 1] = '\0';
    return text;
}

char *value_unquote(char *text)
{
    static const char *const pairs[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};
    size_t length = strlen(text);
    for (size_t i = 0; i < ARRAY_LENGTH(pairs); i++) {
        size_t width = strlen(pairs[i][0]);
        if (length < 2 * width || strncmp(text, pairs[i][0], width) != 0 ||
            strcmp(text + length - width, pairs[i][1]) != 0)
            continue;
        /* In `"host" name="a"` the outer quotes are not a pair. */
        if (strspn(strstr(text + width, pairs[i][1]) + width, BLANKS))
            break;
        text[length - width] = '\0';
        return text + width;
    }
    return text;
}

char *value_quote(const char *word)
{
    bool bare = !strpbrk(word, "#;,\"'") && isascii(word[0]);
    return bare ? xstrdup(word) : xasprintf("\"%s\"", word);
}
