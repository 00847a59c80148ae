/* Tells an operator's requests from those that a web page has made their browser send. */
#pragma once

#include <event2/http.h>
#include <stdbool.h>

#include "net/socket.h"

void origin_name_caller(struct evhttp_request *request, char name[PEER_NAME_SIZE]);

/* Whether the caller is on loopback or a unix socket. */
bool origin_is_local(struct evhttp_request *request);

/* In both functions below, `own_host` is the host in the `admin` setting. */

/* Whether another site's page made the request. False for tools such as curl. */
bool origin_is_foreign(struct evhttp_request *request, const char *own_host);

/*
 * Whether this may be DNS rebinding: the request came to a loopback address, under a name that a
 * stranger could own. On other addresses it is false, since any name may rightly lead there.
 */
bool origin_is_rebound(struct evhttp_request *request, const char *own_host);
