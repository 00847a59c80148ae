/* Which pools the listeners reach. */
#pragma once

#include "config/draft.h"

/* Checks each `pool=`, and works out which pool takes the keys that no prefix picks. */
void validate_ports(struct draft *draft);
