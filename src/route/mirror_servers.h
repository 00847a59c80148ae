/* The servers that hold one key at a mirror: whether they can take work, and their records. */
#pragma once

#include "backend/view.h"
#include "protocol/command.h"

enum mirror_state {
    MIRROR_READY,
    MIRROR_SOON, /* once a reload has settled */
    MIRROR_AWAY,
};

/* `mirror` belongs to `view`, here and below. */
enum mirror_state mirror_servers_state(const struct view *view, const struct pool *mirror,
                                       const struct command *command);

/* Notes that they have missed a write of the key. */
void mirror_servers_record(const struct view *view, const struct pool *mirror,
                           const struct command *command);

/*
 * Fails the calls that this thread has queued for the mirror, unless they are answered within its
 * `deadline`. A job's calls have none of their own, and hold their view for as long as they take.
 */
void mirror_servers_hurry(const struct view *view, const struct pool *mirror);
