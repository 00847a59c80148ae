#include "inspect/conns.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "client/client.h"
#include "inspect/top_clients.h"
#include "route/answer.h"

/* Any client may ask, and each gets its own copy. Those of one query are all made at once. */
enum { ROWS_MAX = 256, COPIES_MAX = 128 };

static _Thread_local struct {
    struct call_queue served;  /* by the query that is under way */
    struct call_queue waiting; /* for a later one */
    struct top_clients *query;
    struct event *timer;
} conns;

static struct request *request_of(struct call *call)
{
    return CONTAINER_OF(call, struct request, call);
}

static uint64_t login_of(const struct request *request)
{
    return CONTAINER_OF(request->sequence, struct client, intake.throttle.sequence)->login;
}

/* A client that rules keep from some keys sees only the connections from its own address. */
static struct peer host_seen_by(const struct request *request)
{
    const struct requester *requester = &request->sequence->requester;
    struct peer host =
        request->view->rules && requester->is_restricted ? *requester->peer : (struct peer){0};
    host.port = 0;
    return host;
}

static void put_row(FILE *out, const struct top_clients_row *row, const struct users *users)
{
    struct peer_text address = peer_address(&row->peer);
    const char *scheme = row->peer.kind == PEER_PROCESS ? "unix"
                         : address.text[0] == '['       ? "tcp6"
                                                        : "tcp";
    fprintf(out, "STAT %d:addr %s:%s\r\n", row->socket, scheme, address.text);
    const char *user = users_name(users, row->login);
    if (user)
        fprintf(out, "STAT %d:user %s\r\n", row->socket, user);
    if (top_clients_protocol_name(row))
        fprintf(out, "STAT %d:protocol %s\r\n", row->socket, top_clients_protocol_name(row));
    const char *names[] = {"age", "requests", "bytes_in", "bytes_out", "buffered_bytes"};
    uint64_t numbers[] = {row->age / SECOND, row->requests, row->bytes_in, row->bytes_out,
                          row->buffered_bytes};
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++)
        fprintf(out, "STAT %d:%s %" PRIu64 "\r\n", row->socket, names[i], numbers[i]);
}

static char *write_reply(const struct top_clients_result *result, const struct users *users)
{
    if (!result->complete)
        return xstrdup("SERVER_ERROR a worker has not listed its clients in time\r\n");
    char *text;
    size_t length;
    FILE *out = allocated(open_memstream(&text, &length));
    for (size_t i = 0; i < result->count; i++)
        put_row(out, &result->rows[i], users);
    if (result->total > result->count)
        fprintf(out, "STAT omitted:conns %zu\r\n", result->total - result->count);
    fputs("END\r\n", out);
    fclose(out);
    return allocated(text);
}

static void on_timer(int socket, short what, void *context);

/* For the first request that waits, and others that may see the same clients. */
static void begin_query(void)
{
    struct call_queue all = conns.waiting;
    const struct request *first = request_of(all.head);
    const struct users *users = first->view->layout->config->users;
    uint64_t login = login_of(first);
    struct top_clients_scope scope = {.space = first->command.space, .host = host_seen_by(first)};
    if (users || login)
        scope.login_count = users_logins_like(users, login, scope.logins);

    conns.waiting = (struct call_queue){0};
    unsigned copies = 0;
    for (struct call *call; (call = call_queue_pop(&all));) {
        const struct request *request = request_of(call);
        struct peer host = host_seen_by(request);
        bool is_served = request->command.space == scope.space && login_of(request) == login &&
                         peer_matches(&host, &scope.host) && copies < COPIES_MAX;
        copies += is_served;
        call_queue_push(is_served ? &conns.served : &conns.waiting, call);
    }
    conns.query = top_clients_begin(TOP_CLIENTS_BY_BYTES, ROWS_MAX, &scope);
    conns.timer = loop_event(-1, EV_PERSIST, on_timer, NULL);
    loop_timer_start(conns.timer, TOP_CLIENTS_POLL);
}

static void on_timer(int socket, short what, void *context)
{
    (void)socket, (void)what, (void)context;
    clock_refresh();
    if (!top_clients_is_due(conns.query))
        return;
    struct top_clients_result result = top_clients_end(conns.query);
    char *reply = write_reply(&result, request_of(conns.served.tail)->view->layout->config->users);
    for (struct call *call; (call = call_queue_pop(&conns.served));)
        request_answer(request_of(call), reply);
    free(reply);
    free(result.rows);
    loop_event_free(&conns.timer);
    if (conns.waiting.head)
        begin_query();
}

void conns_list(struct request *request)
{
    call_queue_push(&conns.waiting, &request->call);
    if (!conns.timer)
        begin_query();
}
