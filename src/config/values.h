/* Numbers, booleans and quoted text as people write them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define BLANKS " \t"

/*
 * Each of these returns NULL, or a static phrase that says what is wrong and can follow the text.
 * A number too large to hold becomes UINT64_MAX, which is past every range.
 */
const char *value_count(const char *text, uint64_t *count);
const char *value_duration(const char *text, uint64_t *microseconds);
const char *value_size(const char *text, uint64_t *bytes);
const char *value_weight(const char *text, uint64_t *thousandths);
const char *value_boolean(const char *text, bool *truth);

/* Checks a name, a zone or the start of a key. */
const char *value_word(const char *text);

/* Ignores case. `words` ends with NULL. */
bool value_is_among(const char *word, const char *const *words);

bool value_is_utf8(const char *text);

/* Whether `text` is UTF-8 with no no-break space, and no control character but tab. */
bool value_is_text(const char *text);

/* Each cuts `text` in place and returns where it now starts. */
char *value_trim(char *text);
char *value_unquote(char *text);

/* Puts a word in quotes if a file would misread it bare. The caller frees it. */
char *value_quote(const char *word);
