/* The part of a placement that a group shares. A mirror is each proxy's own trial. */
#pragma once

#include "map/placement.h"

/* A new reference to those of `pools` that are no mirrors in `own`. Each gets a lease from there.
 */
json_t *pools_to_share(const json_t *pools, const struct config *own);

/* A layout of `shared`, with the mirrors and the other settings of `file`. */
struct layout *pools_build(const json_t *shared, const struct layout *file);
