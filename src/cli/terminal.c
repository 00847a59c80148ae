#include "cli/terminal.h"

#include <limits.h>
#include <locale.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>
#include <wchar.h>

#include "base/alloc.h"
#include "protocol/text.h"

enum { USUAL_WIDTH = 80, USUAL_HEIGHT = 24, NARROWEST = 20 };

static bool is_terminal;
static bool has_styles;

void terminal_start(void)
{
    setlocale(LC_CTYPE, "");
    const char *kind = getenv("TERM");
    const char *no_color = getenv("NO_COLOR");
    is_terminal = isatty(STDOUT_FILENO);
    has_styles = is_terminal && !(no_color && *no_color) && !(kind && strcmp(kind, "dumb") == 0);
}

static struct winsize window(void)
{
    struct winsize size = {0};
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    if (size.ws_col < NARROWEST || size.ws_row == 0)
        return (struct winsize){.ws_row = USUAL_HEIGHT, .ws_col = USUAL_WIDTH};
    return size;
}

int terminal_width(void)
{
    return is_terminal ? window().ws_col : INT_MAX;
}

int terminal_height(void)
{
    return is_terminal ? window().ws_row : INT_MAX;
}

struct glyph {
    size_t length;
    int columns; /* 0 unless it can be seen by itself */
};

static struct glyph glyph_at(const char *text, size_t length)
{
    wchar_t character;
    size_t taken = mbrtowc(&character, text, length, &(mbstate_t){0});
    if (taken == 0 || taken > length || wcwidth(character) <= 0)
        return (struct glyph){1, 0};
    return (struct glyph){taken, wcwidth(character)};
}

static char *escape(struct span text, const char *also)
{
    char *safe = xmalloc(4 * text.length + 1);
    char *end = safe;
    while (text.length > 0) {
        struct glyph glyph = glyph_at(text.start, text.length);
        if (glyph.columns == 0 || strchr(also, *text.start))
            end += sprintf(end, "\\x%02x", (unsigned char)*text.start);
        else
            end = mempcpy(end, text.start, glyph.length);
        text = span_after(text, glyph.length);
    }
    *end = '\0';
    return safe;
}

char *terminal_text(const char *text)
{
    return text ? escape((struct span){text, strlen(text)}, "") : xstrdup("-");
}

char *terminal_key(const json_t *object)
{
    const json_t *field = json_object_get(object, "key");
    if (!json_is_string(field))
        return xstrdup("-");
    struct span key = {json_string_value(field), json_string_length(field)};
    char *decoded = xmalloc(key.length + 1);
    if (json_is_true(json_object_get(object, "base64")))
        key = (struct span){decoded, text_decode_key(key, decoded)};
    char *safe = escape(key, " \\");
    free(decoded);
    return safe;
}

/* The end of the longest start of `text` that fits in `*columns`, which are then those it takes. */
static const char *advance(const char *text, int *columns)
{
    int taken = 0;
    for (const char *end = text + strlen(text); text < end;) {
        struct glyph glyph = glyph_at(text, (size_t)(end - text));
        if (glyph.columns > *columns - taken)
            break;
        taken += glyph.columns;
        text += glyph.length;
    }
    *columns = taken;
    return text;
}

int terminal_columns(const char *text)
{
    int columns = INT_MAX;
    advance(text, &columns);
    return columns;
}

/* Names and keys that are alike tend to differ at their ends, so those are kept. */
int terminal_print_within(const char *text, int width)
{
    enum { GAP = sizeof ".." - 1 };
    int whole = terminal_columns(text);
    if (whole <= width) {
        fputs(text, stdout);
        return whole;
    }
    int head = (width - GAP) / 2;
    const char *head_end = advance(text, &head);
    int needed = whole - (width - GAP - head);
    int skipped = needed;
    const char *tail = advance(text, &skipped);
    if (skipped < needed) { /* a wide character lies across the cut */
        skipped = needed + 1;
        tail = advance(text, &skipped);
    }
    printf("%.*s..%s", (int)(head_end - text), text, tail);
    return head + GAP + whole - skipped;
}

void terminal_set_style(enum style style)
{
    static const char *const codes[] = {
        [STYLE_PLAIN] = "0", [STYLE_HEADING] = "1", [STYLE_BAD] = "31", [STYLE_WARNING] = "33"};
    static enum style current;
    if (has_styles && style != current)
        printf("\033[%sm", codes[style]);
    current = style;
}

int terminal_say(enum style style, int indent, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *raw = xvasprintf(format, arguments);
    va_end(arguments);
    char *text = terminal_text(raw);

    terminal_set_style(style);
    int margin = 0;
    int lines = 0;
    for (const char *rest = text; *rest; rest += strspn(rest, " ")) {
        int columns = terminal_width() - margin;
        const char *end = advance(rest, &columns);
        const char *space = *end ? memrchr(rest, ' ', (size_t)(end + 1 - rest)) : NULL;
        if (space && space > rest + strspn(rest, " "))
            end = space;
        printf("%*s%.*s\n", margin, "", (int)(end - rest), rest);
        rest = end;
        margin = indent;
        lines++;
    }
    terminal_set_style(STYLE_PLAIN);
    free(text);
    free(raw);
    return lines;
}

/* Three digits at most, from 1 up. */
static struct figure figure_in(double amount, const char *unit, bool whole)
{
    struct figure figure;
    snprintf(figure.text, sizeof figure.text, "%.*f%s", !whole && amount < 99.95, amount, unit);
    return figure;
}

struct figure figure_of_count(double count)
{
    static const char *const units[] = {"", "k", "M", "G", "T", "P"};
    size_t unit = 0;
    for (; count >= 999.5 && unit + 1 < ARRAY_LENGTH(units); unit++)
        count /= 1000;
    return figure_in(count, units[unit], unit == 0);
}

struct figure figure_of_share(double share)
{
    struct figure figure;
    snprintf(figure.text, sizeof figure.text, "%.1f%%", 100 * share);
    return figure;
}

struct figure figure_of_duration(double seconds)
{
    if (seconds < 999.5e-6)
        return figure_in(seconds * 1e6, "us", true);
    return seconds < 0.9995 ? figure_in(seconds * 1e3, "ms", false)
                            : figure_in(seconds, "s", false);
}

struct figure figure_of_age(double seconds)
{
    enum { MINUTE = 60, HOUR = 3600, DAY = 86400 };
    struct figure figure;
    unsigned age = (unsigned)fmin(fmax(seconds, 0), UINT_MAX);
    if (age < MINUTE)
        snprintf(figure.text, sizeof figure.text, "%us", age);
    else if (age < HOUR)
        snprintf(figure.text, sizeof figure.text, "%um%02us", age / MINUTE, age % MINUTE);
    else if (age < DAY)
        snprintf(figure.text, sizeof figure.text, "%uh%02um", age / HOUR, age % HOUR / MINUTE);
    else
        snprintf(figure.text, sizeof figure.text, "%ud%02uh", age / DAY, age % DAY / HOUR);
    return figure;
}
