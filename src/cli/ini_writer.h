/* Prints an INI file. Every line goes to a draft as well, so the file is known to pass `check`. */
#pragma once

#include <stdio.h>

#include "config/draft.h"

struct ini_writer {
    struct draft draft; /* its line is the one that the next fault names */
    FILE *out;          /* for comments */
    char *text;
    size_t length;
};

void ini_start(struct ini_writer *writer, const char *path, struct config_report *report);

/* `name` is empty for a section that has none. */
void ini_heading(struct ini_writer *writer, const char *word, const char *name);

void ini_set(struct ini_writer *writer, const char *name, const char *value);
void ini_set_and_free(struct ini_writer *writer, const char *name, char *value);

/* The text, which the caller frees; or NULL after any error. `what` is what was being imported. */
char *ini_finish(struct ini_writer *writer, const char *what);
