/* The servers that hold one key at a mirror: whether they can take work, and their records. */
#pragma once

#include "backend/view.h"
#include "protocol/command.h"

enum mirror_state {
    MIRROR_READY,
    MIRROR_SOON, /* once a reload has settled, or a flush has been made up for */
    MIRROR_AWAY,
};

/* `mirror` belongs to `view`, here and below. */
enum mirror_state mirror_servers_state(const struct view *view, const struct pool *mirror,
                                       const struct command *command);

/* Notes that they have missed a write of the key. The pool need not be a mirror any longer. */
void mirror_servers_record(const struct view *view, const struct pool *mirror,
                           const struct command *command);

/*
 * For a member of a group that has just left a view. Hides all that is on those of the mirror's
 * servers which are its alone no longer. Otherwise:
 * 1. the group takes its watermark there, for a promotion that this member has yet to learn of;
 * 2. this member mirrors a write, which lands above it;
 * 3. another, whose file has no mirror by now, overwrites the key at the source.
 */
void mirror_servers_disown(const struct view *left, const struct pool *mirror);

/*
 * Fails the calls that this thread has queued for the mirror, unless they are answered within its
 * `deadline`. A job's calls have none of their own, and hold their view for as long as they take.
 */
void mirror_servers_hurry(const struct view *view, const struct pool *mirror);
