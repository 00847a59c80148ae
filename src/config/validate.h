/* The checks of settings taken together. Each reports its errors and warnings to the draft. */
#pragma once

#include "config/draft.h"

/* Runs all those below, on a draft whose last line has been read. */
void validate(struct draft *draft);

/* One pool's server names, weights and replicas, and the size of its ring. */
void validate_servers(const struct pool_config *pool, const struct section *section);

/* Which pools the listeners and the mirrors name. Sets each pool's `port_only`. */
void validate_ports(struct draft *draft);

/* Addresses that are repeated, shared by pools, or the proxy's own. */
void validate_addresses(struct draft *draft);

/* Loads the certificate, the users and the admin token, which guard the proxy's own ports. */
void port_guards_load(struct draft *draft);

/* Indexes the rules, and names those that can never apply. It needs the users. */
void validate_rules(struct draft *draft);

/* Warns of ports that are open to strangers, and of secrets in files that anyone may read. */
void exposure_warn(struct draft *draft);
