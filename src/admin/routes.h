/* The admin port's routes. Each answers its request, at once or through pending.h. */
#pragma once

#include "admin/daemon_status.h"
#include "admin/gate.h"
#include "admin/response.h"

/* One admin port. Only admin.c changes it. */
struct admin {
    struct gate *gate;
    const struct daemon_status *status;
    reload_function *reload;
    char *host;  /* of the `admin` setting */
    char *token; /* or NULL */
};

/* Finds the route, and checks that the request may use it. `context` is a `struct admin`. */
void routes_serve(struct evhttp_request *request, void *context);

typedef void route_function(struct evhttp_request *request, const struct admin *admin);

route_function clients_serve, group_status_serve, keys_serve_hottest, keys_serve_locate,
    metrics_serve, overview_serve_arcs, overview_serve_ring, outcome_serve_reload, page_serve,
    requests_serve_slow, requests_serve_tap;

/* A parameter's decoded value, for the caller to free; or NULL. `length` may be NULL. */
char *query_value(struct evhttp_request *request, const char *name, size_t *length);
