/* The leader's view of the members. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

size_t roster_size(void);

/* A new array of {"name", "cause"}: the first few of those who have not acknowledged `step`. */
json_t *roster_awaited(json_int_t step);

/* The same, of those who cannot follow, or who route otherwise than this one at the same step. */
json_t *roster_disagreeing(void);

/* Whether some member has said that it cannot follow. */
bool roster_has_problem(void);

/* Whether some member has a port of that pool's own. */
bool roster_has_port(const char *pool);

/*
 * Call often. Removes the seats of members that vanished a lease ago. Until then they hold up
 * changes: after an outage of etcd every lease may end at once, and the first member back must not
 * go ahead alone.
 */
void roster_clear_seats(void);

/* For a member that does not lead. */
void roster_forget(void);
