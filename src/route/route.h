/*
 * A request's one decision:
 *
 *   no key -------------------------------------------------------------> broadcast
 *   key -> pool -> owner --- a hot key that the hot cache has, or awaits --> hot cache
 *                        |-- a policy or a server's trouble bears on it --> job (see job/job.h)
 *                        `-- else -----------------------------------------> direct, to the owner
 *
 * A pool's mirror hears of the last two afterwards (mirror.h).
 */
#pragma once

#include "route/request.h"

/* Starts loading the part of the ring that a request for this key will need. */
void route_expect(uint32_t space, struct span key);

/*
 * Sends the request on its way. False, with nothing done, when it has to wait for an earlier one of
 * its sequence: submit it again once one finishes, and no later one before that. A read that has
 * been set aside is submitted again too.
 */
bool route_submit(struct request *request);
