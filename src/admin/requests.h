/* The routes that show single requests. */
#pragma once

#include "admin/daemon_status.h"
#include "admin/gate.h"

/* GET /slow */
void requests_serve_slow(struct evhttp_request *request, const struct daemon_status *status);

/* GET /tap, which goes on until its reader leaves. */
void requests_serve_tap(struct gate *gate, struct evhttp_request *request,
                        const struct daemon_status *status);

/* Ends the taps at this gate, and tells their readers why. Call it before evhttp_free(). */
void requests_end_taps(const struct gate *gate, const char *cause);
