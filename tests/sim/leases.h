/*
 * Holds the proxies' leases to what map.pml proves of them. A breach shows here long before it
 * happens to make a value stale.
 */
#pragma once

#include <stdint.h>

#include "map/map.h"

/* A server's map item. All is 0 if there is none, or if it is compressed. */
struct shown_map {
    uint32_t flags;
    uint32_t id;
    uint64_t lineage;
    uint64_t step;
    uint64_t epoch;
    uint32_t ancestors[MAP_ANCESTORS_MAX];
};

/* A server has stored a map. It must not go back, and only an amendment may keep a claim. */
void leases_check_store(struct shown_map before, struct shown_map after);

/* A server has shown that proxy a map item with these client flags, or none. */
void leases_note_look(unsigned process, uint32_t flags);

/* The current process has a lease on this map. */
void leases_check(const struct map *map, uint64_t until);
