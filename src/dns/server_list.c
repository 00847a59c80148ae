#include "dns/server_list.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "backend/line_client.h"
#include "base/alloc.h"
#include "base/log.h"
#include "base/timer.h"

#define ANSWER_PATIENCE (5 * SECOND)

/* No node lags behind its cluster for this long. */
#define OLDER_PATIENCE (300 * SECOND)

static void stop_asking(struct server_list *list)
{
    if (list->lookup)
        lookup_cancel(list->lookup);
    list->lookup = NULL;
    line_client_close(&list->client);
    free(list->reply.servers);
    list->reply = (struct cluster_reply){0};
    event_del(list->timer);
}

static void log_outcome(struct server_list *list, const char *cause)
{
    if (!cause && list->logged_cause)
        log_info("discover: %s gives a list now", list->source.text);
    else if (cause && (!list->logged_cause || strcmp(cause, list->logged_cause) != 0))
        log_warning("discover: cannot use %s: %s; %s", list->source.text, cause,
                    list->count ? "keeping its last list" : "trying again");
    free(list->logged_cause);
    list->logged_cause = cause ? xstrdup(cause) : NULL;
}

/* `cause` is NULL after a good answer. The timer tells the caller. */
static void end_refresh(struct server_list *list, const char *cause)
{
    log_outcome(list, cause);
    if (cause)
        list->failures++;
    else
        list->current_as_of = list->refresh_began;
    stop_asking(list);
    list->step = LIST_REPORTING;
    timer_set(list->timer, 0);
}

static int compare_servers(const void *left, const void *right)
{
    return strcmp(((const struct listed_server *)left)->address.text,
                  ((const struct listed_server *)right)->address.text);
}

/* Sorts `servers`, and makes a copy of them the list. */
static void keep(struct server_list *list, struct listed_server *servers, size_t count)
{
    qsort(servers, count, sizeof *servers, compare_servers);
    struct listed_server *kept = xcalloc(count, sizeof *kept);
    size_t length = 0;
    for (size_t i = 0; i < count; i++)
        if (i == 0 || compare_servers(&servers[i - 1], &servers[i]) != 0)
            kept[length++] = servers[i];
    list->changed |= length != list->count;
    for (size_t i = 0; !list->changed && i < length; i++)
        list->changed = compare_servers(&kept[i], &list->servers[i]) != 0 ||
                        !endpoint_equals(&kept[i].endpoint, &list->servers[i].endpoint);
    free(list->servers);
    list->servers = kept;
    list->count = length;
}

static void on_records(const struct answer *answer, void *context)
{
    struct server_list *list = context;
    list->lookup = NULL;
    if (answer->kind != ANSWER_FOUND) {
        end_refresh(list, answer->cause);
        return;
    }
    struct listed_server *servers = xcalloc(answer->target_count, sizeof *servers);
    for (size_t i = 0; i < answer->target_count; i++)
        servers[i].address = answer->targets[i];
    keep(list, servers, answer->target_count);
    free(servers);
    end_refresh(list, NULL);
}

static bool has_server_up(const struct server_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        const struct server *server = server_find(&list->servers[i].address);
        if (server && !server->down)
            return true;
    }
    return false;
}

/*
 * The endpoint may be any node of the cluster, and one may lag. But a cluster that is made anew
 * counts from 1 again. Then the old servers are gone, or at least the old version never returns.
 */
static bool is_from_lagging_node(struct server_list *list)
{
    if (list->reply.version >= list->version)
        return false;
    if (!list->older_since)
        list->older_since = clock_now();
    if (has_server_up(list) && clock_now() < list->older_since + OLDER_PATIENCE)
        return true;
    log_warning("discover: %s has gone from version %" PRIu64 " back to %" PRIu64
                ", and is taken for a new cluster",
                list->source.text, list->version, list->reply.version);
    return false;
}

static void on_line(void *context, struct span line)
{
    struct server_list *list = context;
    struct cluster_reply *reply = &list->reply;
    if (!cluster_reply_take(reply, line))
        return;
    if (reply->fault) {
        end_refresh(list, reply->fault);
    } else if (is_from_lagging_node(list)) {
        end_refresh(list, "its answer has an older version than the last");
    } else {
        list->older_since = 0;
        list->version = reply->version;
        keep(list, reply->servers, reply->count);
        end_refresh(list, NULL);
    }
}

static void on_lost(void *context)
{
    struct server_list *list = context;
    end_refresh(list, line_client_cause(list->client));
}

static void ask_endpoint(struct server_list *list, const struct endpoint *endpoint)
{
    static const struct line_handler handler = {on_line, on_lost};
    list->step = LIST_ASKING;
    list->client =
        line_client_open_at(&(struct dial_target){endpoint, list->access, list->host.address.host},
                            event_get_base(list->timer), &handler, list);
    if (!list->client) {
        end_refresh(list, strerror(errno));
        return;
    }
    line_client_send(list->client, "config get cluster\r\n");
    timer_set(list->timer, ANSWER_PATIENCE);
}

static void on_host_refreshed(struct name *host, bool changed)
{
    (void)changed;
    struct server_list *list = CONTAINER_OF(host, struct server_list, host);
    if (list->step == LIST_RESOLVING && host->count)
        ask_endpoint(list, &host->endpoints[list->failures % host->count]);
    else if (list->step == LIST_RESOLVING)
        end_refresh(list, "its name does not resolve");
}

static void on_timer(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct server_list *list = context;
    if (list->step == LIST_ASKING) {
        end_refresh(list, "it does not answer in time");
        return;
    }
    bool changed = list->changed;
    list->changed = false;
    list->step = LIST_IDLE;
    list->refreshed(list->context, changed);
}

struct server_list *server_list_new(struct event_base *base, const struct discover *source,
                                    server_list_callback *refreshed, void *context)
{
    struct server_list *list = xmalloc(sizeof *list);
    *list = (struct server_list){.source = *source,
                                 .timer = allocated(evtimer_new(base, on_timer, list)),
                                 .refreshed = refreshed,
                                 .context = context};
    name_init(&list->host, base, &source->address, on_host_refreshed);
    return list;
}

void server_list_free(struct server_list *list)
{
    stop_asking(list);
    name_destroy(&list->host);
    event_free(list->timer);
    access_release(list->access);
    free(list->logged_cause);
    free(list->servers);
    free(list);
}

void server_list_set_access(struct server_list *list, struct access *access)
{
    struct access *former = list->access;
    list->access = access_retain(access);
    access_release(former);
}

void server_list_refresh(struct server_list *list, struct resolver *resolver)
{
    stop_asking(list);
    list->step = LIST_RESOLVING;
    list->refresh_began = clock_now();
    struct endpoint literal;
    if (list->source.kind == DISCOVER_SRV)
        list->lookup = lookup_start(resolver, &list->source.address, LOOKUP_SRV, on_records, list);
    else if (address_to_endpoint(&list->source.address, &literal))
        ask_endpoint(list, &literal);
    else
        name_refresh(&list->host, resolver);
}

void server_list_inherit(struct server_list *list, uint64_t version,
                         const struct listed_server *server)
{
    list->version = version;
    list->servers = xreallocarray(list->servers, list->count + 1, sizeof *list->servers);
    list->servers[list->count++] = *server;
}
