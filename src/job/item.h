/* Steps that read an item from one target, with its flags and lifetime, and store it at others. */
#pragma once

#include "job/job.h"

/*
 * Fills job->item from `source` before the next step. Its value stays NULL if there is nothing that
 * may be copied. No client's limit covers these bytes, so a thread's jobs take turns at a share of
 * `memory_limit`.
 */
void item_fetch(struct target *source);

/* Lets go of the item's value, if the job has one. */
void item_drop(struct job *job);

/* Whether any thread's job has an item, and so perhaps a copy that it has yet to verify. */
bool items_are_being_copied(void);

/* Each stores job->item, by `add` or by `set`. A failure is recorded as a missed write. */
void item_add(struct target *target);
void item_set(struct target *target);

/* For the step after those: notes in `has_copy` whether the target stored the item. */
void item_note_stored(struct target *target);

/* Whether a flush may have emptied the source since the job began, and missed the copies. */
bool item_may_be_flushed(const struct job *job);

/* A step that shortens the lives of the copies, or deletes them, if storing them took too long. */
job_step item_trim_copies;
