/*
 * Sends a request on its way. Most go straight to the key's owner. One that a policy or a server's
 * trouble bears on takes a detour: through the hot cache, a broadcast, or a job (see job.h).
 */
#pragma once

#include "route/request.h"

/*
 * For the newest request of its sequence. False, with nothing done, when it has to wait for an
 * earlier one: submit it again once one finishes, and no other before that.
 */
bool route_submit(struct request *request);

/* Sends a submitted request to the servers, past the hot cache. */
void route_fetch(struct request *request);
