/*
 * A server that passes from one pool to another, where a port is at stake: see plan/transfers.h.
 * Members a step apart would use it for both pools at once, with or without `handover`. So the
 * group first goes by a placement that has it in neither.
 */
#pragma once

#include "group/agreement.h"

/*
 * For the leader. A new reference to the proposal that waits, less the servers that it takes from
 * other pools of the current placement.
 */
json_t *detour_next(const struct agreement *agreement);

/* The address of a server that the proposal takes from a running hand-over, or NULL. */
const char *detour_find_previous_owner(const struct agreement *agreement);
