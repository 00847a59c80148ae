/* Turns a pool's TLS and login settings, and the files that they name, into its `access`. */
#pragma once

#include "config/draft.h"

void pool_access_load(struct draft *draft, size_t index);
