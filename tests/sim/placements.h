/* Tells the history where the keys are and when they move, from the maps that proxies go by. */
#pragma once

#include "map/map.h"
#include "placement/snapshot.h"

void placements_note(const struct map *map, const struct snapshot *snapshot);
