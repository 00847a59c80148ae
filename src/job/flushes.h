/* Counts the flushes under way, so that no job copies an item past one. For any thread. */
#pragma once

#include "backend/view.h"

/* Call these around a flush. `space` is its pool's, or 0 for all that a plain port reaches. */
void flushes_begin(const struct view *view, uint32_t space);
void flushes_end(uint32_t space);

/* Counts the pool's flushes that have ended. */
uint64_t flushes_ended(const struct pool *pool);

/*
 * Whether a flush of the pool has been under way since flushes_ended() returned `ended`. One under
 * a later snapshot than the view's always counts, since it may have left out some of its servers.
 */
bool flushes_since(uint64_t ended, const struct view *view, const struct pool *pool);

/* Flushes a pool's mirror, which belongs to the current view. Nobody waits for that. */
void flushes_reach_mirror(const struct pool *mirror);
