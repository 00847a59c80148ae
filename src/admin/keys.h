/* The routes that speak of single keys, which may hold any bytes. */
#pragma once

#include <event2/http.h>

#include "admin/daemon_status.h"

/* GET /locate?key=K */
void keys_serve_locate(struct evhttp_request *request, const struct daemon_status *status);

/* GET /hotkeys */
void keys_serve_hottest(struct evhttp_request *request, const struct daemon_status *status);
