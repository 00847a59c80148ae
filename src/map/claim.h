/*
 * A proxy's right to post the next step. It raises a number in the map's item on every server, and
 * waits until that has stood there for a lease. No map of a lower step replaces that item.
 */
#pragma once

#include "map/seen_maps.h"

/* Starts zeroed. */
struct claim {
    uint64_t number;      /* the step that this proxy is to post, or 0 */
    uint64_t latest;      /* the last that it has claimed */
    uint64_t quiet_until; /* it leaves the next claim to others until then */
};

/* After each round's verdict. Sets tracker->may_step, or gives up a claim that has been beaten. */
void claim_review(struct claim *claim, struct tracker *tracker, const struct seen_maps *seen_maps);

/* Whether some server has a claim, other than this proxy's, whose step has not come. */
bool claim_is_pending(const struct claim *claim, const struct tracker *tracker,
                      const struct seen_maps *seen_maps);

/*
 * For a proxy that has a step to post. Makes a claim, unless another proxy's is pending and recent.
 * With `is_urgent`, it waits less long for that one. `lifetime` is for the map's item.
 */
void claim_pursue(struct claim *claim, struct tracker *tracker, const struct seen_maps *seen_maps,
                  bool is_urgent, int32_t lifetime);

/* Puts this proxy's next claim off by a random time, so that not all proxies claim at once. */
void claim_defer(struct claim *claim, const struct tracker *tracker);
