/* Turns what came of a request into the reply that its client gets. */
#pragma once

#include "route/request.h"

/* Finishes a request with the proxy's own reply, which `noreply` silences. */
void request_answer(struct request *request, const char *reply);

/* Finishes a request with the outcome, kind and reply in its call. */
void request_finish(struct request *request);

/* Finishes a request that no server could be asked about. */
void request_fail(struct request *request, enum outcome outcome);
