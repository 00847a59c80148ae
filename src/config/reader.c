/*
 * inih finds the name of each setting. This file does the rest, since inih would:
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

/* Takes the first line off `*rest`. */
static char *cut_line(char **rest)
{
    char *line = *rest;
    char *end = line + strcspn(line, "\r\n");
    *rest = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != '\0');
    *end = '\0';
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

static int take_name(void *result, const char *section, const char *name, const char *value)
{
    (void)section, (void)value;
    /* inih also splits at a colon, such as the one in `server 10.0.0.1:11211`. */
    if (*name && !strpbrk(name, BLANKS "."))
        *(char **)result = xstrdup(name);
    return 1;
}

static void read_setting(struct draft *draft, char *line)
{
    char start[INI_MAX_LINE - 1]; /* which inih reads in one piece */
    snprintf(start, sizeof start, "%s", line);
    char *name = NULL;
    (void)ini_parse_string(start, take_name, &name);
    if (name)
        builder_set(draft, name, value_trim(strpbrk(line, "=:") + 1));
    else /* the line may hold a secret, so it is not quoted */
        draft_error(draft, "expected NAME = VALUE, a [section] or a # comment");
    free(name);
}

void reader_run(struct draft *draft, const char *text, size_t length)
{
    char *copy = allocated(strndup(text, length));
    for (char *rest = copy; *rest;) {
        char *line = clean_line(cut_line(&rest));
        draft->line++;
        if (strlen(line) > LINE_LENGTH_MAX)
            draft_error(draft, "the line is longer than 8192 bytes");
        else if (!value_is_text(line))
            draft_error(draft, "the line holds a control character or is not UTF-8: retype "
                               "it, or save the file as UTF-8");
        else if (line[0] == '[')
            read_heading(draft, line);
        else if (line[0])
            read_setting(draft, line);
    }
    free(copy);
}
