/* What the admin port says of mirrors: what they are sent, and how they compare. */
#pragma once

#include <jansson.h>

#include "admin/exposition.h"
#include "placement/snapshot.h"

/* A new reference to the figures of the pool's mirror, or to null if it has none. */
json_t *mirrors_describe(const struct pool *pool);

void mirrors_add_metrics(struct exposition *out, const struct snapshot *snapshot);
