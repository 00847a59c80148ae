/* Tells an operator's requests from those that a web page has made their browser send. */
#pragma once

#include <event2/http.h>
#include <stdbool.h>

/* In both functions, `own_host` is the host in the `admin` setting. */

/* Whether a page other than the port's own made the request. Tools such as curl never are one. */
bool origin_is_foreign(struct evhttp_request *request, const char *own_host);

/*
 * Whether the request came to a loopback address under a name that a stranger's DNS may have
 * pointed there. Elsewhere the port cannot know which names are its own.
 */
bool origin_is_rebound(struct evhttp_request *request, const char *own_host);
