/*
 * A job's life around its steps:
 *
 *   start -> wait for the key's lock
 *         -> find the targets -> wait for the lease, and a write for its holders
 *         -> the steps of a read, a write or a move -> callback
 *
 * Targets come from the newest view once the lock is held, so a job that queues through a reload
 * follows the new placement.
 */
#pragma once

#include "job/job.h"

struct job_order {
    const struct command *command; /* copied */
    struct block *value;           /* retained; or NULL */
    uint32_t port_space;           /* of the client's port, or 0 */
    job_step *first;
    bool exclusive;       /* jobs that only look share the key's lock */
    struct server *extra; /* a target whatever the placement says, or NULL */

    /* For a client's command; else 0. At its deadline a job answers, and ends unseen. */
    uint64_t deadline;

    bool awaits_holders; /* see targets_hold_up_write() */

    struct write_outcome write; /* for confirm_write(), if it has gone to its owner already */
    struct read_attempt tried;  /* for read_resume() */

    job_callback *done; /* runs exactly once, and never before job_start() returns */
    void *context;
};

/* Starts a job on the calling thread. `order` is borrowed for the call. */
void job_start(const struct job_order *order);

/* A step that trades the job's lock for an exclusive one, and finds the targets anew. */
job_step job_lock_exclusively;

/* Whether the job's lock on its key is exclusive. */
bool job_is_exclusive(const struct job *job);

/* Whether another job waits for this one's lock. */
bool job_is_awaited(const struct job *job);

/* Whether the calling thread has any. */
bool jobs_are_running(void);

/* Frees what the calling thread keeps for its jobs, once none is left. */
void jobs_stop(void);
