/* What differs between two versions of a pool, in words. */
#pragma once

#include "base/json.h"
#include "placement/layout.h"

/* Appends a string for each kind of change that bears on placement. A long list is cut short. */
void changes_describe(json_t *phrases, const struct pool *before, const struct pool *after);
