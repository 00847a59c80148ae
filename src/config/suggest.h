/* Hints for a misspelt word. `choices` ends with NULL; the caller frees the result. */
#pragma once

/* `did you mean "X"?` when a choice is close to `word`, or else suggest_all(). */
char *suggest(const char *word, const char *const *choices);

/* `choose from X, Y, Z` */
char *suggest_all(const char *const *choices);
