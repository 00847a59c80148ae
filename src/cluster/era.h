/* Which servers kept which keys up to date under one snapshot. Immutable; the main thread frees it.
 */
#pragma once

#include "cluster/handover.h"

struct era_pool {
    struct layout **previous; /* the placements that the pool's hand-over still wrote to */
    size_t previous_count;
};

/* Its layouts may outlive their servers, so only their members' ledger ids are of use. */
struct era {
    unsigned references;
    uint64_t fingerprint; /* equal when two eras kept the same keys at the same addresses */
    size_t point_count;   /* of all its rings: what it costs to remember */
    struct layout *layout;
    struct era_pool pools[]; /* one for each pool of the layout */
};

/* `handovers` has one for each pool of `layout`, or is NULL for none. Starts with one reference. */
struct era *era_new(struct layout *layout, const struct handover *handovers);

/* The same for a group, in which every pool's hand-over wrote to all but the first of `layouts`. */
struct era *era_of_layouts(struct layout *const *layouts, size_t count);

/* Each takes NULL too. */
struct era *era_retain(struct era *era);
void era_release(struct era *era);

/* Whether every write of the key reached the server with this ledger, or went on its record. */
bool era_kept(const struct era *era, uint32_t ledger_id, uint32_t space, const char *key,
              size_t length);

/*
 * Sets `gains[i]` if member i of `pool`, which belongs to `layout`, may have a key there that it
 * did not keep in the era. It errs only towards true.
 */
void era_find_gains(const struct era *era, const struct layout *layout, const struct pool *pool,
                    bool *gains);
