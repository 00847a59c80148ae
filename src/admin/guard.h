/* Who may use a route: checks the method, the admin token, and what a browser says of the page. */
#pragma once

#include <event2/http.h>
#include <stdbool.h>

#include "net/socket.h"

enum audience {
    PROBES,        /* anybody: they use all sorts of names, so the Host header is not checked */
    OPERATORS,     /* anybody but another site's page */
    TOKEN_HOLDERS, /* for a route that shows keys or clients */
    RELOADERS,     /* likewise, by POST */
};

/*
 * Whether the request may go on. If not, it has been answered. `own_host` is the host in the
 * `admin` setting. A NULL token admits direct callers on this host, and an empty one nobody.
 */
bool guard_admit(struct evhttp_request *request, enum audience audience, const char *own_host,
                 const char *token);

void guard_name_caller(struct evhttp_request *request, char name[PEER_NAME_SIZE]);
