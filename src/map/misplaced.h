/* Warns of a file that does not fit the keys with which other programs have filled its servers. */
#pragma once

#include "placement/pool.h"

/* On the janitor's thread. Samples a few of the wanted pool's servers, one at a time. */
void misplaced_check(const struct pool *pool);
