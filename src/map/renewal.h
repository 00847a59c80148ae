/* Turns the outcome of a round into what workers go by: the domain's map, term and lease. */
#pragma once

#include "map/tracker.h"

/* Has the main thread route by the tracker's map. That begins a term if keys may go elsewhere. */
void renewal_announce(struct tracker *tracker);

/* The same, with a lease from the round's start. It ends early if a flush is due before. */
void renewal_grant(struct tracker *tracker, uint64_t flush_due);

/* For a new tracker. Goes on with the lease from before an upgrade, if that still runs. */
void renewal_inherit(struct tracker *tracker);

/* Ends the domain's leases now. */
void renewal_revoke(struct tracker *tracker);
