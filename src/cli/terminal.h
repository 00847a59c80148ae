/* Text for a person: safe to show, fitted to the terminal, and plain when there is none. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

enum style { STYLE_PLAIN, STYLE_HEADING, STYLE_BAD, STYLE_WARNING };

/* Call it first. It takes the character set from the environment. */
void terminal_start(void);

/* Of the terminal at standard output, just now. INT_MAX if it is none. */
int terminal_width(void);
int terminal_height(void);

/* The next two are for the caller to free. What cannot be seen is written as \xNN. */

/* "-" for NULL. */
char *terminal_text(const char *text);

/* The `key` of an object from the admin port, as one word that can be typed back; or "-". */
char *terminal_key(const json_t *object);

/* The rest takes text that is safe. */

int terminal_columns(const char *text);

/* Prints it in `width` columns at most, without its middle if need be. Returns how many it took. */
int terminal_print_within(const char *text, int width);

/* Does nothing without a terminal, or under NO_COLOR. */
void terminal_set_style(enum style style);

/* Makes it safe and prints it, wrapped between words. Later lines start with `indent` spaces.
 * Returns how many lines it took. */
int terminal_say(enum style style, int indent, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* It can be a call's argument: `figure_of_count(n).text` lasts until the end of that statement. */
struct figure {
    char text[32];
};

struct figure figure_of_count(double count);      /* 999, 12.3k, 166M */
struct figure figure_of_share(double share);      /* 33.3% */
struct figure figure_of_duration(double seconds); /* 85us, 12.3ms, 1.2s */
struct figure figure_of_age(double seconds);      /* 45s, 3m20s, 2h05m, 3d04h */
