/* The token of `admin_token_file`, which a request shows as `Authorization: Bearer TOKEN`. */
#pragma once

#include <event2/http.h>
#include <stdbool.h>

/*
 * Whether the request shows `token`. If not, it has been answered with 401. A NULL token admits
 * the callers on this host, and an empty one nobody.
 */
bool bearer_admit(struct evhttp_request *request, const char *token);
