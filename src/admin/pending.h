/* Requests that are answered later. Their connections stay open, and their routes are polled. */
#pragma once

#include "admin/gate.h"

enum pending_kind { PENDING_ANSWER = 1, PENDING_STREAM = 2 };

/*
 * Returns whether it has ended the request, and freed `context`. It must do so if it is given the
 * `cause` of an early end. The request is valid until then, even if its client has left.
 */
typedef bool pending_poll(struct evhttp_request *request, void *context, const char *cause);

void pending_start(struct gate *gate, struct evhttp_request *request, enum pending_kind kind,
                   pending_poll *poll, void *context);

/* Whether so many wait at this gate that more could keep a health check out. */
bool pending_is_crowded(const struct gate *gate);

/* Ends the requests of these kinds at a gate, or at all if that is NULL. */
void pending_end(const struct gate *gate, unsigned kinds, const char *cause);
