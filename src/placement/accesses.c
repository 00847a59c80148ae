#include "placement/accesses.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "config/pool_access.h"
#include "server/server.h"

/* A server's `access_origin.round` is 0 while it has no access, and this if no file gave it. */
enum { ROUND_OFFERED = 1 };

static uint64_t current_round = ROUND_OFFERED;

static void assign(struct server *server, const struct pool *pool, uint64_t round)
{
    server_set_access(server, pool->config->access);
    server->access_origin.round = round;
    server->access_origin.settings.length = 0;
    pool_access_encode(&server->access_origin.settings, pool->config);
}

static bool has_settings(const struct server *server, const struct encoder *stored)
{
    return server->access_origin.settings.length == stored->length &&
           memcmp(server->access_origin.settings.bytes, stored->bytes, stored->length) == 0;
}

static void assign_in(const struct layout *layout, bool with_tls)
{
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        if (access_has_tls(pool->config->access) != with_tls)
            continue;
        for (size_t i = 0; i < pool->node_count; i++) {
            struct server *server = pool->nodes[i].server;
            server->map.is_trusted = true;
            if (server->access_origin.round != current_round)
                assign(server, pool, current_round);
        }
    }
}

/* Returns why the server's settings give no access, for the caller to free; or NULL. */
static char *load(const struct server *server, struct access **access)
{
    struct config_report report = {0};
    struct source source = {.path = server->address.text, .report = &report};
    char *problem =
        pool_access_decode(encoder_span(&server->access_origin.settings), &source, access)
            ? NULL
            : xstrdup(report.errors[0]);
    config_report_free(&report);
    return problem;
}

/* Servers with the same settings share one, because the system's authorities are slow to load. */
static bool restore(struct server *server)
{
    const struct server *twin = servers_next(NULL);
    while (twin &&
           !(twin->access_origin.round && has_settings(twin, &server->access_origin.settings)))
        twin = servers_next(twin);
    struct access *access = twin ? access_retain(twin->access) : NULL;
    char *problem = twin ? NULL : load(server, &access);
    if (problem) {
        log_warning("server %s. It gets its pool's present TLS and login settings instead",
                    problem);
        free(problem);
        return false;
    }
    server_set_access(server, access);
    server->access_origin.round = ROUND_OFFERED;
    access_release(access);
    return true;
}

static void offer(struct server *server, const struct pool *pool)
{
    if (server->access_origin.round == 0 &&
        (server->access_origin.settings.length == 0 || !restore(server)))
        assign(server, pool, ROUND_OFFERED);
}

void accesses_assign(const struct layout *wanted)
{
    current_round++;
    /* `discover` can give two pools one server. Neither's keys must then lose their TLS. */
    assign_in(wanted, true);
    assign_in(wanted, false);
}

void accesses_complete(const struct layout *layout)
{
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        for (size_t i = 0; i < pool->node_count; i++)
            offer(pool->nodes[i].server, pool);
}

static bool access_is_among(const struct access *access, struct server *const *servers,
                            size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (servers[i]->access == access)
            return true;
    return false;
}

char *accesses_check_files(struct server *const *servers, size_t count, bool any_may_leave)
{
    struct server **checked = xcalloc(count, sizeof *checked);
    size_t checked_count = 0;
    char *cause = NULL;
    for (size_t i = 0; !cause && i < count; i++) {
        struct server *server = servers[i];
        bool has_left = server->access_origin.round != current_round;
        if (!server->access || !(has_left || any_may_leave) ||
            access_is_among(server->access, checked, checked_count))
            continue;
        checked[checked_count++] = server;
        struct access *access;
        free(load(server, &access));
        if (!access_equals(access, server->access))
            cause = xasprintf("a TLS or login file by which server %s is reached has changed, gone "
                              "or expired: %s",
                              server->address.text,
                              has_left ? "put it back, or wait until that server has left"
                                       : "reload first");
        access_release(access);
    }
    free(checked);
    return cause;
}
