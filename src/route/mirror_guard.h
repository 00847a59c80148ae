/*
 * Follows a client's write job, on a pool with a mirror, through a reload. A mirror has key locks
 * of its own, so when it is promoted a job that is running at the source has to hold those too.
 */
#pragma once

#include "job/job.h"
#include "route/request.h"

struct mirror_guard {
    const struct view *view; /* that the job runs by, which may be newer than its request's */
    const struct pool *pool;
    const struct request *request;
    uint64_t pin;
    bool pinned;
    LIST_ENTRY(mirror_guard) entry;
};

/* In place of write_begin(), for a job whose context is its request. Sets the request's `guard`. */
job_step mirror_guard_begin;

/* Takes NULL too. */
void mirror_guard_end(struct mirror_guard *guard);

/* Call it when this thread has left a view. */
void mirror_guards_review(void);
