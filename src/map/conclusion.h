/*
 * What a proxy does with the answers of a round:
 *
 *   take the highest map -> put it where it is lacking
 *                             | all show it
 *                             v
 *   renew the lease -> steps -> amendments -> post a successor, or claim first
 */
#pragma once

#include "map/claim.h"
#include "map/flushing.h"
#include "map/leader.h"

/* What lasts from one round to the next. Starts zeroed. */
struct conclusion {
    struct seen_maps seen_maps;
    struct claim claim;
    struct flushing flushing;
    struct leader leader;
    uint64_t drafted_for; /* `wanted.count`, while no server has shown this first map */
    struct map *parent;   /* of the map that it has posted, until a server shows that; or NULL */
};

/* Call when a round is over. */
void conclusion_draw(struct conclusion *conclusion, struct tracker *tracker);

/* Call once the tracker has no sites left. */
void conclusion_destroy(struct conclusion *conclusion, const struct tracker *tracker);
