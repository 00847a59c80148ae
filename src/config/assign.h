/* Parses a setting's value by its type, and stores it in its field. */
#pragma once

#include "config/draft.h"

/* Stores `value` in the draft's [proxy], or its last pool or rule, or reports why it cannot. */
void assign(struct draft *draft, const struct setting *setting, const char *value);
