/*
 * A client's flush_all, for the pools that its port reaches and its rules allow:
 *
 *   wait for their leases -> flush the servers, or only ask if they would -> wait for the map
 *
 * A delayed flush is never sent as such: see map/flushing.h.
 */
#pragma once

#include "route/request.h"

/* Finishes the request later, unless a rule refuses it. */
void flush_start(struct request *request);
