/* Deletes a key from the servers that missed a write of it, and then forgets their records. */
#pragma once

#include "job/job.h"

/* A step for a job with the exclusive lock. It leaves dirty the targets that it cannot reach. */
job_step invalidate_targets;

/* Not while a write on an abandoned connection may yet run, which would undo the delete. */
static inline bool invalidate_is_possible(const struct server *server)
{
    return server_is_up(server) && server->ledger->abandoned == 0 &&
           server->ledger->presence != PRESENCE_OUT;
}
