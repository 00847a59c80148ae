/* While a key's owner is down, the next live server on the ring stands in for it. */
#pragma once

#include "route/job.h"

/* If the owner is down, makes a stand-in the job's home and caps the lifetime that it may give. */
void failover_divert(struct job *job);

/*
 * Janitor, after a change of placement. A stand-in's copy is condemned when its owner is cleaned,
 * which protects nothing once the key has another owner. This condemns those of `former_owner` now.
 */
void failover_recall_moved(struct server *former_owner);
