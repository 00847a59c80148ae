/* Steps that read an item from one place, with its flags and lifetime, and store it at others. */
#pragma once

#include "job/job.h"

/* Takes the item's size from the place's reply to `me`. */
void item_note_size(const struct place *place);

/*
 * Fills job->item from `source`. Its value stays NULL if there is nothing that may be copied. No
 * client's limit covers these bytes, so a thread's jobs take turns at a share of `memory_limit`.
 */
void item_fetch(struct place *source, job_step *then);

/* Lets go of the item, if the job has one. */
void item_drop(struct job *job);

/* Each sends job->item. Either is recorded as a missed write if it fails. */
void item_add(struct place *target);
void item_set(struct place *target);

/* The CAS token in the place's last reply, or 0. */
uint64_t item_cas_in_reply(const struct place *place);

/* Sends `md` with these flags, to take effect only on the item with this token. */
void item_delete_version(struct place *place, uint64_t cas, const char *flags);
