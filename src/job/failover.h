/*
 * While a key's owner is out, the next server on the ring stands in for it. It stores the key under
 * a name that no other outage or placement has, so what it holds from those is never read.
 */
#pragma once

#include "job/job.h"

/* The node that is to take the job's command in place of `owner`, or NULL if none is. */
const struct node *failover_stand_in(const struct job *job, const struct node *owner);

/* Fills in job->stand_in.command: the client's command, under the key that the stand-in uses. */
void failover_rename(struct job *job, const struct node *owner);

/* Records a failed write that never reached the stand-in, whose item other proxies may be using. */
void failover_record_skipped(struct job *job, uint32_t expires_by);
