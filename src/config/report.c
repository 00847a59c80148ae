#include "config/report.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "config/file.h"
#include "config/suggest.h"
#include "config/values.h"

enum { REPORT_LINES_MAX = 100, SECRET_DIGITS_MIN = 16 };

/* A hash key that lands in the wrong setting must not be echoed back. */
static void mask_secrets(char *text)
{
    while (*text) {
        size_t digits = strspn(text, "0123456789abcdefABCDEF");
        if (digits >= SECRET_DIGITS_MIN)
            memset(text, '*', digits);
        text += digits ? digits : 1;
    }
}

static void mask_unprintable(char *text)
{
    bool utf8 = value_is_utf8(text);
    for (unsigned char *byte = (unsigned char *)text; *byte; byte++)
        if (iscntrl(*byte) || (!utf8 && !isascii(*byte)))
            *byte = *byte == '\t' ? ' ' : '?';
}

/* 0 for a message that is not about a line of `path`. */
static long line_number(const char *message, const char *path)
{
    size_t length = strlen(path);
    bool same_file = strncmp(message, path, length) == 0 && message[length] == ':';
    return same_file ? strtol(message + length + 1, NULL, 10) : 0;
}

/* Frees `cause`. */
static char *compose(const char *path, int line, char *cause)
{
    mask_secrets(cause);
    char *text =
        line ? xasprintf("%s:%d: %s", path, line, cause) : xasprintf("%s: %s", path, cause);
    free(cause);
    mask_unprintable(text);
    return text;
}

__attribute__((format(printf, 5, 0))) static void
append(char ***lines, size_t *count, const char *path, int line, const char *format, va_list values)
{
    if (*count > REPORT_LINES_MAX)
        return;
    char *text = compose(path, line, xvasprintf(format, values));
    for (size_t i = 0; i < *count; i++) {
        if (strcmp((*lines)[i], text) == 0) {
            free(text);
            return;
        }
    }
    if (*count == REPORT_LINES_MAX) {
        free(text);
        line = 0;
        text = compose(path, line, xstrdup("there are more; mend those above first"));
    }

    /* Keep the lines in the file's order: validation reports on early lines last. */
    size_t at = *count;
    *lines = xreallocarray(*lines, ++*count, sizeof **lines);
    for (; line && at > 0 && line_number((*lines)[at - 1], path) > line; at--)
        (*lines)[at] = (*lines)[at - 1];
    (*lines)[at] = text;
}

void report_error(struct source *source, int line, const char *format, ...)
{
    struct config_report *report = source->report;
    va_list values;
    va_start(values, format);
    append(&report->errors, &report->error_count, source->path, line, format, values);
    va_end(values);
    source->error_count++;
}

void report_warning(struct source *source, int line, const char *format, ...)
{
    struct config_report *report = source->report;
    va_list values;
    va_start(values, format);
    append(&report->warnings, &report->warning_count, source->path, line, format, values);
    va_end(values);
}

void report_unknown(struct source *source, int line, const char *what, const char *word,
                    const char *const *choices)
{
    char *hint = suggest(word, choices);
    report_error(source, line, "unknown %s \"%s\"; %s", what, word, hint);
    free(hint);
}

void report_unreadable(struct source *source, int error)
{
    if (error == EFBIG)
        report_error(source, 0, "a configuration file is %d MiB at most", FILE_SIZE_MAX >> 20);
    else
        report_error(source, 0, "cannot read the file: %s", strerror(error));
}

void config_report_free(struct config_report *report)
{
    for (size_t i = 0; i < report->error_count; i++)
        free(report->errors[i]);
    for (size_t i = 0; i < report->warning_count; i++)
        free(report->warnings[i]);
    free(report->errors);
    free(report->warnings);
    *report = (struct config_report){0};
}
