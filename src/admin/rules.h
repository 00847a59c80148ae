/* What the admin port says of rules. Their conditions name users and keys, and are left out. */
#pragma once

#include <jansson.h>

#include "admin/exposition.h"
#include "config/rules.h"

/* Both take NULL. The first returns a new array, in the file's order. */
json_t *rules_describe(const struct rules *rules);
void rules_add_metrics(struct exposition *out, const struct rules *rules);
