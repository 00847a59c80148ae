/* The steps of a change, as edits to a draft of the agreement. The leader takes them. */
#pragma once

#include "cluster/snapshot.h"
#include "group/agreement.h"

/*
 * Starts on the proposal that waits. `snapshot` is of the agreement as it stands, and `next` is the
 * proposal's layout, or NULL if the leader cannot build it. If the hand-over has no room for one
 * more placement, this ends it instead, and the proposal goes on waiting.
 */
void change_begin(struct agreement *draft, const struct snapshot *snapshot,
                  const struct layout *next);

/* Gives up the placement that is being learnt. */
void change_abandon(struct agreement *draft);

/* Goes on to the next stage. */
void change_advance(struct agreement *draft);
