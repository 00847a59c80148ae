/* Which pool may be another's mirror. */
#pragma once

#include "config/draft.h"

/* Call it once `port_only` has been worked out. */
void validate_mirrors(struct draft *draft);
