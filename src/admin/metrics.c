#include "admin/metrics.h"

#include <stdlib.h>

#include "admin/departures.h"
#include "admin/exposition.h"
#include "admin/fleet.h"
#include "admin/group_status.h"
#include "admin/map_status.h"
#include "admin/mirrors.h"
#include "admin/response.h"
#include "base/alloc.h"
#include "base/clock.h"
#include "placement/fingerprint.h"
#include "state/state.h"

static void add_one(struct exposition *out, const char *labels, struct sample row)
{
    exposition_add(out, labels, &row, 1);
}

static void add_traffic(struct exposition *out)
{
    struct counters total;
    counters_sum(&total, 0);

#define ADD_COUNTER(identifier, name, label, help) \
    add_one(out, label, (struct sample){name, (double)total.counts[COUNTER_##identifier], help});
#define ADD_GAUGE(identifier, name, help) \
    add_one(out, "", (struct sample){name, (double)total.gauges[GAUGE_##identifier], help});
    COUNTER_TABLE(ADD_COUNTER)
    GAUGE_TABLE(ADD_GAUGE)

    exposition_add_histogram(out, "kind=\"read\"", "request_duration_seconds", &total.read_latency,
                             "Time from reading a request to having its reply.");
    exposition_add_histogram(out, "kind=\"write\"", "request_duration_seconds",
                             &total.write_latency, "");
    exposition_add_histogram(
        out, "kind=\"read\"", "value_size_bytes", &total.read_sizes,
        "Sizes of clients' values. Those up to 16 KiB are sampled under load.");
    exposition_add_histogram(out, "kind=\"write\"", "value_size_bytes", &total.written_sizes, "");
}

static void add_daemon(struct exposition *out, const struct daemon_status *status)
{
    const struct sample rows[] = {
        {"start_time_seconds", (double)status->started_at, "When the proxy started, in Unix time."},
        {"cpu_seconds_total", (double)clock() / CLOCKS_PER_SEC, "CPU time of all threads."},
        {"draining", status->draining, "1 once the proxy has been told to stop."},
        {"generation", (double)status->snapshot->generation, "The routing tables' serial number."},
        {"memory_limit_bytes", (double)status->snapshot->layout->config->memory_limit,
         "The memory_limit setting."},
        {"missed_writes_bytes", (double)missed_bytes(), "Memory in the records of missed writes."},
        {"state_bytes", (double)state_size(), "The size of the journal in state_dir."},
        {"state_failed", state_has_failed(), "1 while state_dir cannot be written."},
        {"last_reload_failed", status->last_reload_failed, "1 if the last reload was refused."},
        {"last_reload_time_seconds", (double)status->last_reload_at,
         "When the last reload ended, in Unix time; 0 before the first."},
    };
    exposition_add(out, "", rows, ARRAY_LENGTH(rows));
    add_one(
        out, "outcome=\"applied\"",
        (struct sample){"reloads_total", (double)status->reloads_applied, "Reloads by outcome."});
    add_one(out, "outcome=\"failed\"",
            (struct sample){"reloads_total", (double)status->reloads_failed, ""});
    add_one(out, "version=\"" PACKAGE_VERSION "\"",
            (struct sample){"build_info", 1, "Always 1; the label has the version."});
}

static void add_worker(struct exposition *out, unsigned index)
{
    char *labels = xasprintf("worker=\"%u\"", index);
    double clients = (double)tally_get(&counters_of(index)->gauges[GAUGE_CLIENTS]);
    add_one(out, labels, (struct sample){"worker_clients", clients, "Clients of one worker."});
    free(labels);
}

static void add_member(struct exposition *out, const struct pool *pool, const struct member *member)
{
    char *labels = exposition_labels("pool", pool->config->name, "server", member->name, "address",
                                     member->address.text, NULL);
    add_one(out, labels,
            (struct sample){"server_share", member->share, "The part of the pool's keys it owns."});
    free(labels);
}

static void add_fingerprint(struct exposition *out, const struct layout *layout,
                            const struct pool *pool)
{
    char *digest = xasprintf(FINGERPRINT_FORMAT, layout_pool_fingerprint(layout, pool));
    char *labels = exposition_labels("pool", pool->config->name, "fingerprint", digest, NULL);
    add_one(out, labels,
            (struct sample){"pool_fingerprint_info", 1,
                            "Always 1; the label is equal on proxies that place keys alike."});
    free(labels);
    free(digest);
}

static void add_pool(struct exposition *out, const struct snapshot *snapshot,
                     const struct pool *pool)
{
    const struct handover *handover = &snapshot->handovers[pool->index];
    static const struct handover_progress idle;
    const struct handover_progress *progress = handover->progress ? handover->progress : &idle;
    const struct sample rows[] = {
        {"pool_servers", (double)pool->member_count, "Servers in the pool."},
        {"pool_live_servers", (double)fleet_live_owners(pool), "Servers that are up and own keys."},
        {"handover_phase", handover->phase,
         "0 without a hand-over, 1 while keys move, 2 while only writes reach previous owners."},
        {"handover_remaining_seconds", fleet_handover_seconds_left(handover, pool),
         "Time left of `handover` while keys move, and else 0."},
        {"handover_keys", (double)progress->keys_moved, "Items that this hand-over has moved."},
        {"sweep_state", progress->sweep, "0 off, 1 running, 2 done, 3 incomplete."},
    };
    char *labels = exposition_labels("pool", pool->config->name, NULL);
    exposition_add(out, labels, rows, ARRAY_LENGTH(rows));
    free(labels);

    add_fingerprint(out, snapshot->layout, pool);
    for (size_t i = 0; i < pool->member_count; i++)
        add_member(out, pool, &pool->members[i]);
}

static void add_removal(struct exposition *out, const char *labels, bool is_removed, bool is_safe)
{
    const struct sample rows[] = {
        {"server_removed", is_removed, "1 if a change has taken the server out of its pools."},
        {"server_safe_to_switch_off", is_safe, "1 once the map is stable without it."},
    };
    exposition_add(out, labels, rows, ARRAY_LENGTH(rows));
}

/* A server may have left several pools. */
static void add_departures(struct exposition *out, const struct snapshot *snapshot)
{
    json_t *names = json_object();
    for (size_t i = 0; i < snapshot->layout->pool_count; i++) {
        json_t *servers = departures_describe(snapshot, &snapshot->layout->pools[i]);
        size_t index;
        const json_t *server;
        json_array_foreach (servers, index, server)
            json_object_set(names, json_string_value(json_object_get(server, "address")),
                            json_object_get(server, "name"));
        json_decref(servers);
    }
    const char *address;
    const json_t *name;
    json_object_foreach (names, address, name) {
        char *labels =
            exposition_labels("server", json_string_value(name), "address", address, NULL);
        add_removal(out, labels, true, true);
        free(labels);
    }
    json_decref(names);
}

/* A server's metrics have no pool label, or one that two pools share would be counted twice. */
static void add_server(struct exposition *out, const struct snapshot *snapshot,
                       const struct server *server)
{
    struct lane total = {0};
    server_sum_lanes(server, &total);
    const struct sample rows[] = {
        {"server_up", fleet_is_serving(server), "1 while the server is given requests."},
        {"server_withheld", ledger_withholds(server->ledger),
         "1 while it is not read, since it may hold stale items."},
        {"server_requests_total", (double)total.requests, "Requests sent to the server."},
        {"server_errors_total", (double)total.errors, "Requests that got no reply from it."},
        {"server_timeouts_total", (double)total.timeouts,
         "Requests that it did not answer in time."},
        {"server_read_bytes_total", (double)total.bytes_read, "Bytes read from it."},
        {"server_written_bytes_total", (double)total.bytes_written, "Bytes written to it."},
        {"server_refused_total", (double)total.refused,
         "Requests that failed unsent, since it was out of use."},
        {"server_queue_depth", (double)total.queue_depth, "Requests that wait for its reply."},
        {"server_missed_writes", (double)server->ledger->missed.count,
         "Keys to delete there before they are read again."},
    };
    char *labels = exposition_labels("server", fleet_server_name(snapshot, server), "address",
                                     server->address.text, NULL);
    add_removal(out, labels, fleet_is_removed(snapshot, server),
                fleet_may_switch_off(snapshot, server));
    exposition_add(out, labels, rows, ARRAY_LENGTH(rows));
    exposition_add_histogram(out, labels, "server_duration_seconds", &total.latency,
                             "Time that the server took to reply.");
    free(labels);
}

void metrics_serve(struct evhttp_request *request, const struct daemon_status *status)
{
    const struct snapshot *snapshot = status->snapshot;
    struct exposition *out = exposition_new();
    add_traffic(out);
    add_daemon(out, status);
    map_status_add_metrics(out, status);
    group_status_add_metrics(out);
    mirrors_add_metrics(out, snapshot);
    for (unsigned i = 0; i < status->worker_count; i++)
        add_worker(out, i);
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        add_pool(out, snapshot, &snapshot->layout->pools[i]);
    for (size_t i = 0; i < snapshot->server_count; i++)
        add_server(out, snapshot, snapshot->servers[i]);
    add_departures(out, snapshot);

    exposition_finish(out, evhttp_request_get_output_buffer(request));
    response_send(request, HTTP_OK, "text/plain; version=0.0.4; charset=utf-8");
}
