#include "admin/admin.h"

#include <stdlib.h>
#include <string.h>

#include "admin/bearer.h"
#include "admin/clients.h"
#include "admin/fleet.h"
#include "admin/gate.h"
#include "admin/keys.h"
#include "admin/map_status.h"
#include "admin/metrics.h"
#include "admin/origin.h"
#include "admin/outcome.h"
#include "admin/overview.h"
#include "admin/page.h"
#include "admin/pending.h"
#include "admin/query.h"
#include "admin/requests.h"
#include "admin/response.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "config/values.h"
#include "group/group.h"

struct admin {
    struct evhttp *http;
    struct gate *gate;
    const struct daemon_status *status;
    reload_function *reload;
    char *host;
    char *token; /* or NULL */
};

static void serve_health(struct evhttp_request *request, const struct daemon_status *status)
{
    if (status->stuck)
        response_send_line(request, HTTP_SERVUNAVAIL, "a worker is stuck");
    else
        response_send_line(request, HTTP_OK, "ok");
}

/* For the caller to free, or NULL. */
static char *find_unready_pool(const struct daemon_status *status)
{
    const struct layout *layout = status->snapshot->layout;
    json_t *maps = map_status_describe(status);
    char *cause = NULL;
    for (size_t i = 0; !cause && i < layout->pool_count; i++) {
        const struct pool *pool = &layout->pools[i];
        const char *refusal =
            json_string_value(json_object_get(json_array_get(maps, i), "refusal"));
        if (!pool->mirror_of && fleet_live_owners(pool) == 0)
            cause = xasprintf("pool %s has no live server", pool->config->name);
        else if (refusal)
            cause = xasprintf("this proxy cannot serve pool %s: %s", pool->config->name, refusal);
    }
    json_decref(maps);
    return cause;
}

static void serve_readiness(struct evhttp_request *request, const struct daemon_status *status)
{
    char *cause = status->draining ? xstrdup("draining") : find_unready_pool(status);
    response_send_line(request, cause ? HTTP_SERVUNAVAIL : HTTP_OK, cause ? cause : "ready");
    free(cause);
}

enum audience {
    TOKEN_HOLDERS, /* for a route that shows keys or clients */
    OPERATORS,
    PROBES, /* which skip the check of the Host header: they use all sorts of names */
};

static const struct route {
    const char *path;
    void (*serve)(struct evhttp_request *request, const struct daemon_status *status);
    enum audience audience;
} routes[] = {
    {"/", page_serve, OPERATORS},
    {"/metrics", metrics_serve, PROBES},
    {"/healthz", serve_health, PROBES},
    {"/readyz", serve_readiness, PROBES},
    {"/ring", overview_serve_ring, OPERATORS},
    {"/arcs", overview_serve_arcs, OPERATORS},
    {"/locate", keys_serve_locate, TOKEN_HOLDERS},
    {"/hotkeys", keys_serve_hottest, TOKEN_HOLDERS},
    {"/slow", requests_serve_slow, TOKEN_HOLDERS},
};

/* These hold their connection open for a while. All are for TOKEN_HOLDERS. */
static const struct {
    const char *path;
    void (*serve)(struct gate *gate, struct evhttp_request *request,
                  const struct daemon_status *status);
} held_routes[] = {
    {"/clients", clients_serve},
    {"/tap", requests_serve_tap},
};

static void refuse_method(struct evhttp_request *request, const char *allowed)
{
    evhttp_add_header(evhttp_request_get_output_headers(request), "Allow", allowed);
    char *cause = xasprintf("this route takes %s", allowed);
    response_send_error(request, HTTP_BADMETHOD, cause);
    free(cause);
}

/* Whether the request may read. If not, it has been answered. */
static bool admit_reader(struct admin *admin, struct evhttp_request *request,
                         enum audience audience)
{
    if (!(evhttp_request_get_command(request) & (EVHTTP_REQ_GET | EVHTTP_REQ_HEAD)))
        refuse_method(request, "GET, HEAD");
    else if (audience != PROBES && origin_is_rebound(request, admin->host))
        response_send_error(request, HTTP_FORBIDDEN,
                            "on loopback, the Host must be an IP address, localhost, "
                            "or the name in the admin setting");
    else
        return audience != TOKEN_HOLDERS || bearer_admit(request, admin->token);
    return false;
}

static void refuse_crowd(struct evhttp_request *request)
{
    response_send_error(request, HTTP_SERVUNAVAIL, "too many requests are waiting already");
}

static void on_members(json_t *group, void *pending)
{
    struct evhttp_request *request = pending_end(pending);
    if (request)
        response_send_json(request, HTTP_OK, json_incref(group));
}

static void serve_group(struct admin *admin, struct evhttp_request *request)
{
    if (!admit_reader(admin, request, OPERATORS))
        return;
    if (!group_is_on())
        response_send_error(request, HTTP_NOTFOUND,
                            "this proxy is in no group: it was started without `etcd`");
    else if (pending_is_crowded(admin->gate))
        refuse_crowd(request);
    else
        group_fetch_members(on_members, pending_new(admin->gate, request));
}

/* False for a bad value. */
static bool read_force(struct evhttp_request *request, bool *force)
{
    size_t length = 0;
    char *text = query_value(request, "force", &length);
    bool is_good = !text || (strlen(text) == length && !value_boolean(text, force));
    free(text);
    return is_good;
}

static void reload_for(struct admin *admin, struct evhttp_request *request)
{
    bool force = false;
    if (!read_force(request, &force)) {
        response_send_error(request, HTTP_BADREQUEST, "force is yes or no: /reload?force=yes");
        return;
    }
    if (pending_is_crowded(admin->gate)) {
        refuse_crowd(request);
        return;
    }
    char caller[PEER_NAME_SIZE];
    origin_name_caller(request, caller);
    log_info("reload asked for by %s on the admin port%s", caller, force ? ", with force" : "");
    admin->reload(&(struct reload_terms){force, outcome_report},
                  outcome_new(admin->gate, request, admin->status));
}

static void serve_reload(struct admin *admin, struct evhttp_request *request)
{
    if (evhttp_request_get_command(request) != EVHTTP_REQ_POST) {
        refuse_method(request, "POST");
    } else if (origin_is_foreign(request, admin->host)) {
        response_send_error(request, HTTP_FORBIDDEN,
                            "another site's page may not ask for a reload");
    } else if (bearer_admit(request, admin->token)) {
        reload_for(admin, request);
    }
}

static void on_request(struct evhttp_request *request, void *context)
{
    struct admin *admin = context;
    clock_refresh();
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    for (size_t i = 0; path && i < ARRAY_LENGTH(routes); i++) {
        if (strcmp(path, routes[i].path) == 0) {
            if (admit_reader(admin, request, routes[i].audience))
                routes[i].serve(request, admin->status);
            return;
        }
    }
    for (size_t i = 0; path && i < ARRAY_LENGTH(held_routes); i++) {
        if (strcmp(path, held_routes[i].path) == 0) {
            if (admit_reader(admin, request, TOKEN_HOLDERS))
                held_routes[i].serve(admin->gate, request, admin->status);
            return;
        }
    }
    if (path && strcmp(path, "/reload") == 0)
        serve_reload(admin, request);
    else if (path && strcmp(path, "/group") == 0)
        serve_group(admin, request);
    else
        response_send_error(request, HTTP_NOTFOUND, "no such route");
}

struct admin *admin_start(struct event_base *base, int listener, const char *host,
                          const struct daemon_status *status, reload_function *reload)
{
    struct admin *admin = xmalloc(sizeof *admin);
    *admin = (struct admin){
        .http = allocated(evhttp_new(base)),
        .status = status,
        .reload = reload,
        .host = xstrdup(host),
    };
    /* CONNECT is left to evhttp to refuse: it would keep that connection open after the reply. */
    evhttp_set_allowed_methods(admin->http, UINT16_MAX & ~EVHTTP_REQ_CONNECT);
    evhttp_set_gencb(admin->http, on_request, admin);
    admin->gate = gate_open(base, admin->http, listener);
    return admin;
}

void admin_guard(struct admin *admin, SSL_CTX *tls, const char *token)
{
    gate_set_tls(admin->gate, tls);
    if (token && admin->token ? strcmp(token, admin->token) != 0 : token != admin->token)
        requests_end_taps(admin->gate, "the admin token has changed");
    free(admin->token);
    admin->token = token ? xstrdup(token) : NULL;
}

void admin_close_listener(struct admin *admin)
{
    requests_end_taps(admin->gate, "the admin port is closing");
    gate_shut(admin->gate, admin->http);
}

bool admin_is_idle(const struct admin *admin)
{
    return gate_is_empty(admin->gate);
}

void admin_stop(struct admin *admin)
{
    requests_end_taps(admin->gate, "the admin port is closing");
    clients_answer_now(admin->gate);
    pending_abandon(admin->gate);
    outcomes_collect();
    evhttp_free(admin->http);
    gate_free(admin->gate);
    free(admin->host);
    free(admin->token);
    free(admin);
}
