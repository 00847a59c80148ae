/*
 * Refuses a reload that moves a server between two pools of one map, if either has its own port. An
 * item does not say which port it came through, so the hand-over from that server would take the
 * second pool's items for the first's. Between two maps, the second pool simply waits for the
 * server, unless that pool is new. It also refuses to move a pool from one map to another.
 */
#pragma once

#include "config/report.h"
#include "placement/snapshot.h"

/* Main thread. Reports each such move that `next` would make. */
void transfers_refuse(const struct snapshot *running, const struct config *next,
                      struct source *source);
