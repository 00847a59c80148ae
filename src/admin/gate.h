/*
 * The admin port's HTTP server, with limits on connections, bytes and time. evhttp's own timeout
 * starts again with every byte, and it counts neither connections nor all that it buffers.
 */
#pragma once

#include <event2/event.h>
#include <event2/http.h>
#include <stdbool.h>

#include "net/tls_context.h"

enum { GATE_CONNECTIONS_MAX = 32 };

struct gate;

/* Takes over `listener`, and calls `serve` for each request. */
struct gate *gate_open(struct event_base *base, int listener,
                       void (*serve)(struct evhttp_request *request, void *context), void *context);

/* New connections speak TLS with this context, or with NULL plain text. */
void gate_set_tls(struct gate *gate, SSL_CTX *tls);

/* Closes the listener, and leaves the connections. */
void gate_shut(struct gate *gate);
bool gate_is_shut(const struct gate *gate);
bool gate_is_empty(const struct gate *gate);

/* Closes the listener and every connection. */
void gate_free(struct gate *gate);

/* A connection that is `held` has no time limit. It may be NULL, or have been freed. */
void gate_hold(struct gate *gate, const struct evhttp_connection *connection, bool held);
