/* What the admin port says of mirrors: what they are sent, and how they compare. */
#pragma once

#include <jansson.h>

#include "admin/exposition.h"
#include "placement/snapshot.h"

/* Of the pool's mirror, or JSON's null if it has none. */
json_t *mirrors_describe(const struct pool *pool);

void mirrors_add_metrics(struct exposition *out, const struct snapshot *snapshot);
