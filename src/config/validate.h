/* What is wrong with settings taken together. */
#pragma once

#include "config/draft.h"

/* Reports everything, by way of the functions below. */
void validate(struct draft *draft);

/* Names, weights, replicas and the size of the ring. */
void validate_servers(struct source *source, const struct pool_config *pool,
                      const struct section *section);

/* Addresses that are repeated, shared by pools, or the proxy's own. */
void validate_addresses(struct draft *draft);

/* ` on line N`, or nothing for the command line. */
#define ON_LINE(line) (line) ? " on line " : "", (line)
#define ON_LINE_FORMAT "%s%.0d"
