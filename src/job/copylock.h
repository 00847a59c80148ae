/*
 * The right to copy a key's item, which one proxy has at a time. It is an item on each of the key's
 * servers, so it outlasts an eviction or a restart of one. It expires if its holder dies.
 *
 * A write waits for it, whereas a read that finds it taken copies nothing.
 */
#pragma once

#include "job/job.h"

/* Whether the job has the lock, or needs none. */
static inline bool copylock_permits(const struct job *job)
{
    return job->copylock.is_held || !job->may_copy;
}

/* The same, just before a copy is sent. It also checks that the lock and the lease still run. */
bool copylock_still_permits(const struct job *job);

/* Asks whether the target still has the lock once it has run what was just sent to it. */
void copylock_check_behind(const struct target *target);

/* Whether it had the lock then, and that may have expired since. */
bool copylock_ended_after_check(const struct target *target);

/* Steps that set job->copylock.is_held if they get the lock. Only the second retries. */
job_step copylock_try;
job_step copylock_take;

/* A step. It sets job->copylock.was_lost if the lock had expired, or been flushed or evicted. */
job_step copylock_release;
