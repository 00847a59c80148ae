/*
 * Holds the proxies' leases to what map.pml proves of them. A breach shows here long before it
 * happens to make a value stale.
 */
#pragma once

#include <stdint.h>

#include "map/map.h"

/* The current process has a lease on this map. */
void leases_check(const struct map *map, uint64_t until);
