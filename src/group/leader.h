/*
 * The member that holds the key placement/leader. It takes each step of a change, follows
 * `discover`, sweeps, and tidies up after members that are gone. Its writes are conditional on what
 * it saw, so a former leader that does not know it yet can do no harm.
 */
#pragma once

#include <stdbool.h>

#include "group/host.h"

void leader_start(const struct group_host *host);
void leader_stop(void);

/* Call often. Takes the lead if nobody has it, and returns whether this member has. */
bool leader_elect(void);

/* Call often while it leads. */
void leader_tend(void);
