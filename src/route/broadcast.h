/* The commands that go to every server: flush_all and stats. */
#pragma once

#include "route/request.h"

void broadcast_start(struct request *request);

/* Any thread. A server that joins before a delayed flush falls due is flushed then too. */
void broadcast_catch_up(struct server *newcomer);

/* Any thread. Counts the flushes that have ended. */
uint64_t broadcast_flushes_ended(void);

/*
 * Whether a flush has been under way since broadcast_flushes_ended() returned `ended`. One under a
 * later snapshot than the view's always counts, since it may have left out some of its servers.
 */
bool broadcast_flushed_since(uint64_t ended, const struct view *view);
