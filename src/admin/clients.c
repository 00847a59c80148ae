/* GET /clients, which is answered once the workers have listed theirs. */
#include <math.h>
#include <stdlib.h>

#include "admin/pending.h"
#include "admin/routes.h"
#include "inspect/top_clients.h"

struct inquiry {
    const struct daemon_status *status;
    struct top_clients *top_clients;
    size_t limit;
};

static json_t *describe_client(const struct layout *layout, const struct top_clients_row *row)
{
    const struct pool *pool = row->space ? layout_pool_in_space(layout, row->space) : NULL;
    json_t *client =
        json_pack("{s:s, s:o, s:s?, s:b, s:o}", "address", peer_address(&row->peer).text, "user",
                  response_string(users_name(layout->config->users, row->login)), "protocol",
                  top_clients_protocol_name(row), "tls", row->tls, "pool",
                  response_string(pool ? pool->config->name : NULL));
    put_count(client, "age_seconds", row->age / SECOND);
    put_count(client, "requests", row->requests);
    put_count(client, "bytes_in", row->bytes_in);
    put_count(client, "bytes_out", row->bytes_out);
    put_count(client, "buffered_bytes", row->buffered_bytes);
    put(client, "requests_per_second", json_real(round(row->requests_per_second)));
    put(client, "bytes_per_second", json_real(round(row->bytes_per_second)));
    return client;
}

static int by_rate(const void *one, const void *other)
{
    const struct host *a = one, *b = other;
    return (a->bytes_per_second < b->bytes_per_second) -
           (a->bytes_per_second > b->bytes_per_second);
}

/* Only those that the list of connections hides: no open one makes half of their traffic. */
static json_t *describe_hosts(struct hosts *hosts, size_t limit)
{
    json_t *list = json_array();
    qsort(hosts->slots, HOSTS_MAX, sizeof *hosts->slots, by_rate);
    for (const struct host *host = hosts->slots;
         host < hosts->slots + HOSTS_MAX && json_array_size(list) < limit; host++) {
        if (host->open + host->closed_per_second < 2 || host->requests_per_second < 1 ||
            host->bytes_per_second <= 2 * host->busiest)
            continue;
        json_array_append_new(list, json_pack("{s:s, s:I, s:f, s:f, s:f}", "address",
                                              peer_address(&host->peer).text, "connections",
                                              (json_int_t)host->open, "closed_per_second",
                                              round(host->closed_per_second), "requests_per_second",
                                              round(host->requests_per_second), "bytes_per_second",
                                              round(host->bytes_per_second)));
    }
    return list;
}

static bool answer(struct evhttp_request *request, void *context, const char *cause)
{
    struct inquiry *inquiry = context;
    if (!cause && !top_clients_is_due(inquiry->top_clients))
        return false;
    struct top_clients_result result = top_clients_end(inquiry->top_clients);
    json_t *clients = json_array();
    for (size_t i = 0; i < result.count; i++)
        json_array_append_new(clients,
                              describe_client(inquiry->status->snapshot->layout, &result.rows[i]));
    response_send_json(request, HTTP_OK,
                       json_pack("{s:I, s:b, s:o, s:o}", "total", (json_int_t)result.total,
                                 "complete", result.complete, "clients", clients, "hosts",
                                 describe_hosts(&result.hosts, inquiry->limit)));
    free(result.rows);
    free(inquiry);
    return true;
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

void clients_serve(struct evhttp_request *request, const struct admin *admin)
{
    enum top_clients_order order;
    uint64_t limit;
    if (!read_order(request, &order)) {
        response_send_error(request, HTTP_BADREQUEST, "sort must be bytes, rate or buffered");
    } else if (!read_limit(request, &limit)) {
        response_send_error(request, HTTP_BADREQUEST, "limit must be a number from 1 to 1000");
    } else {
        struct inquiry *inquiry = xmalloc(sizeof *inquiry);
        *inquiry = (struct inquiry){
            admin->status, top_clients_begin(order, limit, &(struct top_clients_scope){0}), limit};
        pending_start(admin->gate, request, PENDING_ANSWER, answer, inquiry);
    }
}
