/* The errors and warnings that reading a configuration gives. */
#pragma once

#include <stddef.h>

/* Lines that read `FILE:LINE: cause`. Start from a zeroed one. */
struct config_report {
    char **errors;
    size_t error_count;
    char **warnings;
    size_t warning_count;
};

void config_report_free(struct config_report *report);

/* A file being read, and where its faults go. */
struct source {
    const char *path;
    struct config_report *report;
    size_t error_count; /* also counts repeats, and those past the report's limit */
};

/*
 * Line 0 is the file as a whole. Whatever the arguments hold, the result is one line of UTF-8
 * that shows nothing shaped like a hash key. A report has no line twice.
 */
void report_error(struct source *source, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void report_warning(struct source *source, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* `unknown WHAT "WORD"`, with a suggestion from the NULL-terminated `choices`. */
void report_unknown(struct source *source, int line, const char *what, const char *word,
                    const char *const *choices);

/* For file_read()'s failure, given its errno. */
void report_unreadable(struct source *source, int error);

/* ` on line N`, or nothing for the command line. */
#define ON_LINE(line) (line) ? " on line " : "", (line)
#define ON_LINE_FORMAT "%s%.0d"
