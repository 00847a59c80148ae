/* Finds the servers that a job's key may be on, and the state of each. */
#pragma once

#include "job/job.h"

/*
 * Finds the key's targets under the view, with `extra` among them unless that is NULL. With
 * `may_fail_over`, a stand-in takes the place of an owner that is out.
 */
void targets_find(struct job *job, const struct view *view, struct server *extra,
                  bool may_fail_over);

/* Whether a write has to wait until a failing target is out, or a joining one is in. */
bool targets_hold_up_write(const struct job *job);

/* Frees the job's targets, if it has any. */
void targets_free(struct job *job);
