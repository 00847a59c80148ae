/* Whether the best guess is good enough to be the placement. */
#pragma once

#include "detect/guess.h"

/* NULL if it is. Else a sentence that says why not, for the caller to free. */
char *verdict_find_doubt(const struct guess *guess, const struct sample *sample);
