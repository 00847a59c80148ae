/*
 * Brings an item to the homes that lack it, from another home or a previous owner.
 *
 * The copy is stored with `add`, so it never replaces a newer value. The source must then prove
 * unchanged, a previous owner by giving the item up under its CAS token. If it does not, another
 * proxy's write or a flush has come between, and the copies are taken back.
 */
#pragma once

#include "job/job.h"

/* Asks the places that may have the item, and that the job knows nothing of yet, if they do. */
void gather_look(struct job *job, job_step *then);

/* The first place that the job has seen the item at, or NULL. */
struct place *gather_holder(struct job *job);

/* Needs the exclusive lock. */
void gather_item(struct job *job, job_step *then);
