/* The routes that speak of single keys, which may hold any bytes. */
#pragma once

#include <event2/http.h>
#include <jansson.h>

#include "admin/daemon_status.h"

/* {"key": ...}, with "base64": true where JSON cannot hold the bytes as they are. */
json_t *keys_describe(const char *key, size_t length);

/* GET /locate?key=K */
void keys_serve_locate(struct evhttp_request *request, const struct daemon_status *status);

/* GET /hotkeys */
void keys_serve_hottest(struct evhttp_request *request, const struct daemon_status *status);
