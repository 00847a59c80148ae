#include "admin/admin.h"

#include <stdlib.h>
#include <string.h>

#include "admin/fleet.h"
#include "admin/gate.h"
#include "admin/keys.h"
#include "admin/metrics.h"
#include "admin/origin.h"
#include "admin/overview.h"
#include "admin/page.h"
#include "admin/response.h"
#include "base/alloc.h"
#include "base/clock.h"

struct admin {
    struct evhttp *http;
    struct gate *gate;
    const struct daemon_status *status;
    reload_function *reload;
    char *host; /* as at start, since a reload does not move the port */
};

struct pending_reload {
    struct gate *gate;
    struct evhttp_request *request;
};

static void serve_health(struct evhttp_request *request, const struct daemon_status *status)
{
    (void)status;
    response_send_line(request, HTTP_OK, "ok");
}

static void serve_readiness(struct evhttp_request *request, const struct daemon_status *status)
{
    if (status->draining) {
        response_send_line(request, HTTP_SERVUNAVAIL, "draining");
        return;
    }
    const struct layout *layout = status->snapshot->layout;
    for (size_t i = 0; i < layout->pool_count; i++) {
        if (fleet_live_owners(&layout->pools[i]) == 0) {
            char *cause = xasprintf("pool %s has no live server", layout->pools[i].config->name);
            response_send_line(request, HTTP_SERVUNAVAIL, cause);
            free(cause);
            return;
        }
    }
    response_send_line(request, HTTP_OK, "ready");
}

static const struct route {
    const char *path;
    void (*serve)(struct evhttp_request *request, const struct daemon_status *status);
    /* Skips the check of the Host header: probes and scrapers use all sorts of names. */
    bool any_host;
} routes[] = {
    {"/", page_serve, false},
    {"/metrics", metrics_serve, true},
    {"/healthz", serve_health, true},
    {"/readyz", serve_readiness, true},
    {"/ring", overview_serve_ring, false},
    {"/arcs", overview_serve_arcs, false},
    {"/locate", keys_serve_locate, false},
    {"/hotkeys", keys_serve_hottest, false},
};

static void refuse_method(struct evhttp_request *request, const char *allowed)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", allowed);
    char *cause = xasprintf("this route takes %s", allowed);
    response_send_error(request, HTTP_BADMETHOD, cause);
    free(cause);
}

static void serve_route(struct admin *admin, struct evhttp_request *request,
                        const struct route *route)
{
    if (!(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD)))
        refuse_method(request, "GET, HEAD");
    else if (!route->any_host && origin_is_rebound(request, admin->host))
        response_send_error(request, HTTP_FORBIDDEN,
                            "on loopback, the Host must be an IP address, localhost, "
                            "or the name in the admin setting");
    else
        route->serve(request, admin->status);
}

static json_t *describe_errors(const struct config_report *report)
{
    json_t *errors = json_array();
    for (size_t i = 0; i < report->error_count; i++)
        json_array_append_new(errors, response_string(report->errors[i]));
    return json_pack("{s:o}", "errors", errors);
}

/* The request is valid even if its client has left: evhttp frees it only once it is answered. */
static void on_reloaded(const struct plan *plan, const struct config_report *report, void *context)
{
    struct pending_reload *pending = context;
    gate_release(pending->gate, pending->request);
    if (plan)
        response_send_json(pending->request, HTTP_OK, plan_to_json(plan));
    else
        response_send_json(pending->request, HTTP_UNPROCESSABLE, describe_errors(report));
    free(pending);
}

static void serve_reload(struct admin *admin, struct evhttp_request *request)
{
    if (evhttp_request_get_command(request) != EVHTTP_REQ_POST) {
        refuse_method(request, "POST");
    } else if (origin_is_foreign(request, admin->host)) {
        response_send_error(request, HTTP_FORBIDDEN,
                            "another site's page may not ask for a reload");
    } else {
        struct pending_reload *pending = xmalloc(sizeof *pending);
        *pending = (struct pending_reload){admin->gate, request};
        gate_hold(admin->gate, request);
        admin->reload(on_reloaded, pending);
    }
}

static void on_request(struct evhttp_request *request, void *context)
{
    clock_refresh();
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    for (size_t i = 0; path && i < ARRAY_LENGTH(routes); i++) {
        if (strcmp(path, routes[i].path) == 0) {
            serve_route(context, request, &routes[i]);
            return;
        }
    }
    if (path && strcmp(path, "/reload") == 0)
        serve_reload(context, request);
    else
        response_send_error(request, HTTP_NOTFOUND, "no such route");
}

struct admin *admin_start(struct event_base *base, int listener, const struct daemon_status *status,
                          reload_function *reload)
{
    struct admin *admin = xmalloc(sizeof *admin);
    *admin = (struct admin){
        .http = allocated(evhttp_new(base)),
        .status = status,
        .reload = reload,
        .host = xstrdup(status->snapshot->layout->config->admin->host),
    };
    /* CONNECT is left to evhttp to refuse: it would keep that connection open after the reply. */
    evhttp_set_allowed_methods(admin->http, UINT16_MAX & ~EVHTTP_REQ_CONNECT);
    evhttp_set_gencb(admin->http, on_request, admin);
    admin->gate = gate_open(base, admin->http, listener);
    return admin;
}

void admin_stop(struct admin *admin)
{
    evhttp_free(admin->http);
    gate_free(admin->gate);
    free(admin->host);
    free(admin);
}
