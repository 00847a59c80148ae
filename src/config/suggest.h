/* Hints for a misspelt word. `choices` ends with NULL; the caller frees the result. */
#pragma once

/* `did you mean "X"?` when a choice is close to `word`, or else a list of the choices. */
char *suggest(const char *word, const char *const *choices);
