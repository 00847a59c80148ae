/*
 * Where the maps stood once they had the agreement's placement. While etcd is up, they leave it
 * only for the next agreement. So a later map with another placement came of editing every file.
 * Both functions need maps_are_leased().
 */
#pragma once

#include "group/agreement.h"
#include "placement/snapshot.h"

/* A new object: for each map's lineage, its step and its file's id. */
json_t *arrival_of(const struct snapshot *snapshot);

/* Whether the maps have left the agreement for `pools`. */
bool arrival_is_left_for(const struct agreement *agreement, const struct snapshot *snapshot,
                         const json_t *pools);
