/*
 * The janitor's rounds, in which it reads each domain's map on all of its servers:
 *
 *   ask all -> take the highest map -> put it where it is lacking
 *                                        | all show it
 *                                        v
 *              renew the lease -> steps -> amendments -> post a successor, or claim first
 */
#pragma once

#include "placement/snapshot.h"

/* Call whenever the janitor's view has changed. With none, it lets go of everything. */
void rounds_review(void);

/* Call often. */
void rounds_tick(void);

/* For leases_wake(): begins a round in each domain now. */
void rounds_hurry(void);
