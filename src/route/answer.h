/* Turns what came of a request into the reply that its client gets. */
#pragma once

#include "route/request.h"

/*
 * Any thread. Requests that take this long are shown to their sequence's on_watched() just before
 * they finish. Those that get the proxy's own reply always are.
 */
void answers_watch(uint64_t duration);

/* Finishes a request with the proxy's own reply, which `noreply` silences. */
void request_answer(struct request *request, const char *reply);

/* Makes a finished request time out with this reply, unless it has failed already. */
void request_overrule(struct request *request, const char *error);

/* Finishes a request with the outcome, kind and reply in its call. */
void request_finish(struct request *request);

/* Finishes a request that no server could be asked about. */
void request_fail(struct request *request, enum outcome outcome);
