/* Every metric: the workers' table in stats/counters.h, and the rows that are read at a scrape. */
#pragma once

#include <event2/http.h>

#include "admin/daemon_status.h"

/* GET /metrics */
void metrics_serve(struct evhttp_request *request, const struct daemon_status *status);
