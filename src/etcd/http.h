/* POSTs to etcd on a libevent loop, through libcurl. Connections are reused. Nothing times out. */
#pragma once

#include <event2/event.h>

#include "config/etcd_files.h"

struct http_exchange;

struct http_request {
    const char *url;
    const char *token; /* for the header Authorization, or NULL */
    const char *body;
    const struct etcd_files *tls; /* without `ca`, the system's is trusted */
    bool by_line;                 /* hand over each line of a 200 reply as it comes */
};

struct http_reply {
    const char *error; /* NULL, or why the exchange broke off */
    long status;
    const char *body; /* one line, or all that is left */
    size_t length;
    bool last; /* the exchange is over, and must not be cancelled */
};

/* Runs from the loop, and may start or cancel any exchange. The reply lasts for the call. */
typedef void http_callback(const struct http_reply *reply, void *context);

void http_open(struct event_base *base);

/* Every exchange must be over or cancelled. */
void http_close(void);

/* Copies the request. A reply, or a line of one, is 64 MiB at most. */
struct http_exchange *http_post(const struct http_request *request, http_callback *callback,
                                void *context);

/* No further callback. Takes NULL. */
void http_cancel(struct http_exchange *exchange);
