/* What is wrong with the addresses of a whole file. */
#pragma once

#include "config/draft.h"

/* Reports addresses that are repeated, shared by pools, or the proxy's own. */
void validate_addresses(struct draft *draft);
