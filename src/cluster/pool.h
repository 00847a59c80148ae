/* Builds one pool of a layout: its members, their ring and its fingerprint. */
#pragma once

#include "cluster/layout.h"

/* `pool` starts zeroed. `discovered` is NULL when DNS was not asked. */
void pool_init(struct pool *pool, const struct pool_config *config,
               const struct discovery *discovered);
void pool_destroy(struct pool *pool);
