/* Requests whose answer comes later, perhaps only after their port has closed. */
#pragma once

#include <stdbool.h>

#include "admin/gate.h"

struct pending;

/* Keeps the request's connection open until pending_end(), which must follow. */
struct pending *pending_new(struct gate *gate, struct evhttp_request *request);

/* Frees `pending`. Returns its request, which the caller answers; or NULL if the port has closed.
 */
struct evhttp_request *pending_end(struct pending *pending);

/* Whether its port has closed. */
bool pending_is_abandoned(const struct pending *pending);

/* Whether so many wait at this gate that more could keep a health check out. */
bool pending_is_crowded(const struct gate *gate);

/* Ends every request that waits at this gate. Call it before evhttp_free(). */
void pending_abandon(const struct gate *gate);
