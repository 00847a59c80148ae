/* Deletes a key from the servers that missed a write of it, and then forgets their records. */
#pragma once

#include "job/job.h"

/* A step for a job with the exclusive lock. It leaves dirty the targets that it cannot reach. */
job_step invalidate_targets;

/* Whether recorded keys may be deleted there now. An abandoned write could still undo that. */
static inline bool invalidate_is_possible(const struct server *server)
{
    return server_is_up(server) && server->ledger->abandoned.count == 0 &&
           server->ledger->map.presence != PRESENCE_OUT;
}
