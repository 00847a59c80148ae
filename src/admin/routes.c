#include "admin/routes.h"

#include <stdlib.h>

#include "admin/fleet.h"
#include "admin/guard.h"
#include "admin/map_status.h"
#include "admin/pending.h"
#include "base/clock.h"

/* evhttp's own parser would cut a key at a NUL, and turn `+` into a space. */
char *query_value(struct evhttp_request *request, const char *name, size_t *length)
{
    const char *query = evhttp_uri_get_query(evhttp_request_get_evhttp_uri(request));
    char *copy = xstrdup(query ? query : "");
    char *value = NULL;
    for (char *rest = copy; rest && !value;) {
        char *parameter = strsep(&rest, "&");
        if (strcmp(strsep(&parameter, "="), name) == 0)
            value = allocated(evhttp_uridecode(parameter ? parameter : "", false, length));
    }
    free(copy);
    return value;
}

static void serve_health(struct evhttp_request *request, const struct admin *admin)
{
    bool is_stuck = admin->status->stuck;
    response_send_line(request, is_stuck ? HTTP_SERVUNAVAIL : HTTP_OK,
                       is_stuck ? "a worker is stuck" : "ok");
}

/* One pool's outage hits every proxy, and a balancer would cut off the other pools too. */
static void serve_readiness(struct evhttp_request *request, const struct admin *admin)
{
    const struct layout *layout = admin->status->snapshot->layout;
    json_t *maps = map_status_describe(admin->status);
    char *cause = admin->status->draining ? xstrdup("draining") : NULL;
    bool is_ready = false;
    for (size_t i = 0; !admin->status->draining && i < layout->pool_count; i++) {
        const struct pool *pool = &layout->pools[i];
        const char *refusal = text_in(json_array_get(maps, i), "refusal");
        if (pool->mirror_of)
            continue;
        if (!refusal && fleet_live_owners(pool) > 0)
            is_ready = true;
        else if (!cause && fleet_live_owners(pool) == 0)
            cause = xasprintf("pool %s has no live server", pool->config->name);
        else if (!cause)
            cause = xasprintf("this proxy cannot serve pool %s: %s", pool->config->name, refusal);
    }
    is_ready |= !cause;
    response_send_line(request, is_ready ? HTTP_OK : HTTP_SERVUNAVAIL, is_ready ? "ready" : cause);
    json_decref(maps);
    free(cause);
}

static const struct route {
    const char *path;
    route_function *serve;
    enum audience audience;
    bool may_wait;
} routes[] = {
    {"/", page_serve, OPERATORS, false},
    {"/metrics", metrics_serve, PROBES, false},
    {"/healthz", serve_health, PROBES, false},
    {"/readyz", serve_readiness, PROBES, false},
    {"/ring", overview_serve_ring, OPERATORS, false},
    {"/arcs", overview_serve_arcs, OPERATORS, false},
    {"/group", group_status_serve, OPERATORS, true},
    {"/locate", keys_serve_locate, TOKEN_HOLDERS, false},
    {"/hotkeys", keys_serve_hottest, TOKEN_HOLDERS, false},
    {"/slow", requests_serve_slow, TOKEN_HOLDERS, false},
    {"/clients", clients_serve, TOKEN_HOLDERS, true},
    {"/tap", requests_serve_tap, TOKEN_HOLDERS, false}, /* taps have a limit of their own */
    {"/reload", outcome_serve_reload, RELOADERS, true},
};

void routes_serve(struct evhttp_request *request, void *context)
{
    const struct admin *admin = context;
    clock_refresh();
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    const struct route *route = routes, *end = routes + ARRAY_LENGTH(routes);
    while (route < end && (!path || strcmp(path, route->path) != 0))
        route++;
    if (route == end)
        response_send_error(request, HTTP_NOTFOUND, "no such route");
    else if (!guard_admit(request, route->audience, admin->host, admin->token))
        return;
    else if (route->may_wait && pending_is_crowded(admin->gate))
        response_send_error(request, HTTP_SERVUNAVAIL, "too many requests are waiting already");
    else
        route->serve(request, admin);
}
