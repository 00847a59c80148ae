/*
 * inih splits each setting into its name and value. This file does the rest, since inih would:
 * - take an indented line as more of the value above it;
 * - keep a # comment in the value;
 * - cut a heading at 49 bytes, and drop one that has no settings;
 * - read the end of a long line as another line.
 */
#include "config/reader.h"

#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/builder.h"
#include "config/values.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NO_BREAK_SPACE "\xc2\xa0"

enum { LINE_LENGTH_MAX = 8192 };

struct reader {
    struct draft *draft;
    char *next;         /* the text not yet read */
    const char *line;   /* the setting that inih is splitting, or NULL once it has */
    const char *buffer; /* inih's copy of the start of `line` */
};

static char *cut_line(struct reader *reader)
{
    char *line = reader->next;
    char *end = line + strcspn(line, "\r\n");
    reader->next = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != '\0');
    *end = '\0';
    reader->draft->line++;
    return line;
}

static char *clean_line(char *line)
{
    /* Files joined with cat have a byte order mark on later lines too. */
    while (strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        line += strlen(BYTE_ORDER_MARK);
    for (char *at = line; *at; at++) {
        if (strncmp(at, NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)) == 0)
            memset(at, ' ', strlen(NO_BREAK_SPACE));
        if (strchr("#;", *at) && (at == line || strchr(BLANKS, at[-1]))) {
            *at = '\0';
            break;
        }
    }
    return value_trim(line);
}

static void read_heading(struct draft *draft, char *line)
{
    char *close = strrchr(line, ']');
    if (close && !close[1]) {
        *close = '\0';
        builder_open_section(draft, line + 1);
        return;
    }
    builder_close_section(draft);
    draft_error(draft, "a heading must end in ] and have its line to itself");
}

static char *feed_setting(char *buffer, int size, void *context)
{
    struct reader *reader = context;
    struct draft *draft = reader->draft;
    /* inih refused the last line. It may hold a secret, so it is not quoted. */
    if (reader->line)
        draft_error(draft, "expected NAME = VALUE, a [section] or a # comment");
    reader->line = NULL;

    while (*reader->next) {
        char *line = clean_line(cut_line(reader));
        if (strlen(line) > LINE_LENGTH_MAX) {
            draft_error(draft, "the line is longer than 8192 bytes");
        } else if (!value_is_text(line)) {
            draft_error(draft, "the line holds a control character or is not UTF-8: retype "
                               "it, or save the file as UTF-8");
        } else if (line[0] == '[') {
            read_heading(draft, line);
        } else if (line[0]) {
            reader->line = line;
            reader->buffer = buffer;
            /* A buffer filled to its end would make inih ask for the rest of the line. */
            snprintf(buffer, (size_t)size - 1, "%s", line);
            return buffer;
        }
    }
    return NULL;
}

static int take_setting(void *context, const char *section, const char *name, const char *value)
{
    (void)section;
    struct reader *reader = context;
    /* inih also splits at a colon, such as the one in `server 10.0.0.1:11211`. */
    if (!*name || strpbrk(name, BLANKS "."))
        return 0;
    const char *whole_value = reader->line + (value - reader->buffer);
    reader->line = NULL;
    builder_set(reader->draft, name, whole_value + strspn(whole_value, BLANKS));
    return 1;
}

void reader_run(struct draft *draft, const char *text, size_t length)
{
    char *copy = allocated(strndup(text, length));
    struct reader reader = {.draft = draft, .next = copy};
    /* Its result is only the first bad line; feed_setting() has reported them all. */
    (void)ini_parse_stream(feed_setting, &reader, take_setting, &reader);
    free(copy);
}
