/*
 * What an errand does, one job after another:
 *
 *   read at the mirror --- a miss, where the source hit ---.
 *                                                          v
 *   replay a write, or delete -- written again meanwhile -> fetch from the source -> store, or
 * delete ^                          |
 *                                                          `-- written again ---------'
 *
 * Each of these takes over the errand. All but the first are for one that carries its key.
 */
#pragma once

#include "route/mirror_queue.h"

void errand_read(struct errand *errand, const struct command *command);

/* The servers must be ready, and the command's effect must not depend on the item's value. */
void errand_replay(struct errand *errand, const struct command *command, struct block *value);

/* The servers must be ready. */
void errand_delete(struct errand *errand);

/* Leaves the mirror with what the source has by now, or with nothing. */
void errand_copy(struct errand *errand);
