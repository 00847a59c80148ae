/* Brings an item to the replicas that lack it, from another replica or a previous owner. */
#pragma once

#include "job/job.h"

/* A step that looks for the item at the targets that the job knows nothing of yet. */
job_step repair_look;

/* A step that forgets where the item has been seen. */
job_step repair_forget;

/* The first target that the job has seen the item at, or NULL. */
struct target *repair_holder(const struct job *job);

/*
 * A step for a job with the exclusive lock. Afterwards each usable replica has the item if it could
 * be copied.
 */
job_step repair_item;

/* For a replica that still lacks the item: whether another try might bring it. */
bool repair_is_unfinished(const struct job *job);
