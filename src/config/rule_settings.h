/* Reads the headings and the conditions of rules. */
#pragma once

#include "config/draft.h"

/* Adds a rule and opens its section, unless the file has too many. */
bool rule_settings_open(struct draft *draft, const char *name);

/* Adds `text` to `values`, a condition of the open rule, or reports why it cannot. */
void rule_settings_add(struct draft *draft, const struct setting *setting,
                       struct alternatives *values, const char *text);
