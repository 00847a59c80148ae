/* What all threads know of the flushes on their way to servers. Any thread may call these. */
#pragma once

#include "backend/view.h"

void flushes_begin(const struct view *view);
void flushes_end(void);

/* Counts the flushes that have ended. */
uint64_t flushes_ended(void);

/*
 * Whether a flush has been under way since flushes_ended() returned `ended`. One under a later
 * snapshot than the view's always counts, since it may have left out some of its servers.
 */
bool flushes_since(uint64_t ended, const struct view *view);

/* Flushes a pool's mirror, which belongs to the current view. Nobody waits for that. */
void flushes_reach_mirror(const struct pool *mirror);
