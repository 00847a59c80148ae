/* While a key's owner is down, the next live server on the ring stands in for it. */
#pragma once

#include "job/job.h"

/* If the owner is down, makes a stand-in the job's home and caps the lifetime that it may give. */
void failover_divert(struct job *job);

/*
 * Janitor, just before it adopts a change of placement. A stand-in's copy is condemned when its
 * owner is cleaned, which protects nothing once the key has another owner. This condemns such
 * copies once no more can be made, and before any job runs under the new placement.
 */
void failover_recall_moved(void);
