/*
 * Bounds what HTTP clients can hold: connections, bytes and time. evhttp's own timeout starts again
 * with every byte, and it counts neither connections nor all that it buffers.
 */
#pragma once

#include <event2/event.h>
#include <event2/http.h>
#include <stdbool.h>

#include "net/tls_context.h"

enum { GATE_CONNECTIONS_MAX = 32 };

struct gate;

/* Has `http` accept from `listener`, which it then owns. */
struct gate *gate_open(struct event_base *base, struct evhttp *http, int listener);

/* New connections speak TLS with this context, or with NULL plain text. */
void gate_set_tls(struct gate *gate, SSL_CTX *tls);

/* Closes the listener, and leaves the connections. */
void gate_shut(struct gate *gate, struct evhttp *http);
bool gate_is_shut(const struct gate *gate);
bool gate_is_empty(const struct gate *gate);

/* Call it after evhttp_free(). */
void gate_free(struct gate *gate);

/* A connection that is `held` has no time limit. It may be NULL, or have been freed. */
void gate_hold(struct gate *gate, const struct evhttp_connection *connection, bool held);
