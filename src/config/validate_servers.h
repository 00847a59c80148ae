/* What is wrong with the servers of one pool. */
#pragma once

#include "config/draft.h"

/* Checks names, weights, replicas and the size of the ring. */
void validate_servers(struct source *source, const struct pool_config *pool,
                      const struct section *section);
