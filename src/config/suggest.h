/* What a misspelt word was meant to be. */
#pragma once

/*
 * `did you mean "X"?` when one of the NULL-terminated `choices` is close to `word`, or else a list
 * of them all. The caller frees it.
 */
char *suggest(const char *word, const char *const *choices);
