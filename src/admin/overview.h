/* The running proxy as JSON, for scripts and for the status page. */
#pragma once

#include <event2/http.h>

#include "admin/daemon_status.h"

/* GET /ring */
void overview_serve_ring(struct evhttp_request *request, const struct daemon_status *status);

/* GET /arcs: for each pool, who owns each of 1,024 evenly spaced positions. */
void overview_serve_arcs(struct evhttp_request *request, const struct daemon_status *status);
