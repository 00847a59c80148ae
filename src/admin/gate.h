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

/* A timer on the port's loop, for the caller to free. */
struct event *gate_timer(const struct gate *gate, event_callback_fn callback, void *context);

/* Keeps the request's connection open for an answer that comes later, until gate_release(). */
void gate_hold(struct gate *gate, struct evhttp_request *request);
void gate_release(struct gate *gate, struct evhttp_request *request);
