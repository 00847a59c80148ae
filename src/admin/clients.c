#include "admin/clients.h"

#include <math.h>
#include <stdlib.h>

#include "admin/pending.h"
#include "admin/query.h"
#include "admin/response.h"
#include "base/alloc.h"
#include "base/timer.h"
#include "inspect/top_clients.h"

struct inquiry {
    const struct gate *gate;
    const struct daemon_status *status;
    struct pending *pending;
    struct top_clients *top_clients;
    struct event *timer;
    LIST_ENTRY(inquiry) entry;
};

static LIST_HEAD(, inquiry) inquiries;

static json_t *describe_client(const struct layout *layout, const struct top_clients_row *row)
{
    const struct pool *pool = row->space ? layout_pool_in_space(layout, row->space) : NULL;
    json_t *client =
        json_pack("{s:s, s:o, s:s?, s:b, s:o}", "address", peer_address(&row->peer).text, "user",
                  response_string(users_name(layout->config->users, row->login)), "protocol",
                  top_clients_protocol_name(row), "tls", row->tls, "pool",
                  response_string(pool ? pool->config->name : NULL));
    json_object_set_new(client, "age_seconds", json_integer((json_int_t)(row->age / SECOND)));
    json_object_set_new(client, "requests", json_integer((json_int_t)row->requests));
    json_object_set_new(client, "bytes_in", json_integer((json_int_t)row->bytes_in));
    json_object_set_new(client, "bytes_out", json_integer((json_int_t)row->bytes_out));
    json_object_set_new(client, "buffered_bytes", json_integer((json_int_t)row->buffered_bytes));
    json_object_set_new(client, "requests_per_second", json_real(round(row->requests_per_second)));
    json_object_set_new(client, "bytes_per_second", json_real(round(row->bytes_per_second)));
    return client;
}

static void answer(struct inquiry *inquiry)
{
    struct top_clients_result result = top_clients_end(inquiry->top_clients);
    json_t *clients = json_array();
    for (size_t i = 0; i < result.count; i++)
        json_array_append_new(clients,
                              describe_client(inquiry->status->snapshot->layout, &result.rows[i]));
    response_send_json(pending_end(inquiry->pending), HTTP_OK,
                       json_pack("{s:I, s:b, s:o}", "total", (json_int_t)result.total, "complete",
                                 result.complete, "clients", clients));
    free(result.rows);
    LIST_REMOVE(inquiry, entry);
    event_free(inquiry->timer);
    free(inquiry);
}

static void on_timer(evutil_socket_t unused, short events, void *context)
{
    (void)unused, (void)events;
    struct inquiry *inquiry = context;
    if (top_clients_is_due(inquiry->top_clients))
        answer(inquiry);
    else
        timer_set(inquiry->timer, TOP_CLIENTS_POLL);
}

static bool read_order(struct evhttp_request *request, enum top_clients_order *order)
{
    static const char *const names[] = {[TOP_CLIENTS_BY_BYTES] = "bytes",
                                        [TOP_CLIENTS_BY_RATE] = "rate",
                                        [TOP_CLIENTS_BY_BUFFERED] = "buffered"};
    char *text = query_value(request, "sort", NULL);
    size_t index = 0;
    while (text && index < ARRAY_LENGTH(names) && strcmp(text, names[index]) != 0)
        index++;
    free(text);
    *order = (enum top_clients_order)index;
    return index < ARRAY_LENGTH(names);
}

static bool read_limit(struct evhttp_request *request, uint64_t *limit)
{
    char *text = query_value(request, "limit", NULL);
    *limit = TOP_CLIENTS_ROWS_MAX;
    bool is_number = !text || text_to_u64((struct span){text, strlen(text)}, limit);
    free(text);
    return is_number && *limit >= 1 && *limit <= TOP_CLIENTS_ROWS_MAX;
}

void clients_serve(struct gate *gate, struct evhttp_request *request,
                   const struct daemon_status *status)
{
    enum top_clients_order order;
    uint64_t limit;
    if (!read_order(request, &order)) {
        response_send_error(request, HTTP_BADREQUEST, "sort must be bytes, rate or buffered");
    } else if (!read_limit(request, &limit)) {
        response_send_error(request, HTTP_BADREQUEST, "limit must be a number from 1 to 1000");
    } else if (pending_is_crowded(gate)) {
        response_send_error(request, HTTP_SERVUNAVAIL, "too many requests are waiting");
    } else {
        struct inquiry *inquiry = xmalloc(sizeof *inquiry);
        *inquiry = (struct inquiry){
            .gate = gate,
            .status = status,
            .pending = pending_new(gate, request),
            .top_clients = top_clients_begin(order, limit, &(struct top_clients_scope){0}),
            .timer = gate_timer(gate, on_timer, inquiry)};
        LIST_INSERT_HEAD(&inquiries, inquiry, entry);
        timer_set(inquiry->timer, TOP_CLIENTS_POLL);
    }
}

void clients_answer_now(const struct gate *gate)
{
    for (struct inquiry *inquiry = LIST_FIRST(&inquiries), *next; inquiry; inquiry = next) {
        next = LIST_NEXT(inquiry, entry);
        if (inquiry->gate == gate)
            answer(inquiry);
    }
}
