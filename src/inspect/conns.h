/* The reply to `stats conns`: the proxy's own clients, in memcached's form. */
#pragma once

#include "route/request.h"

/* Finishes the request later. Those that wait at one worker share one query. */
void conns_list(struct request *request);
