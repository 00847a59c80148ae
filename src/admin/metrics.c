/* GET /metrics: the workers' table in stats/counters.h, and the rows that are read at a scrape. */
#include <stdlib.h>

#include "admin/departures.h"
#include "admin/fleet.h"
#include "admin/group_status.h"
#include "admin/map_status.h"
#include "admin/mirrors.h"
#include "admin/recent.h"
#include "admin/routes.h"
#include "admin/rules.h"
#include "placement/fingerprint.h"
#include "placement/pool_counts.h"
#include "state/journal.h"

/* The table has its labels as they are written. */
static void add_counter(struct exposition *out, const char *labels, const char *name, double value,
                        const char *help)
{
    free(out->labels);
    out->labels = xstrdup(labels);
    exposition_add_one(out, name, value, help);
}

static void add_traffic(struct exposition *out)
{
    struct counters total;
    counters_sum(&total, 0);

#define ADD_COUNTER(identifier, name, label, help) \
    add_counter(out, label, name, (double)total.counts[COUNTER_##identifier], help);
#define ADD_GAUGE(identifier, name, help) \
    add_counter(out, "", name, (double)total.gauges[GAUGE_##identifier], help);
    COUNTER_TABLE(ADD_COUNTER)
    GAUGE_TABLE(ADD_GAUGE)

    for (int writes = 0; writes <= 1; writes++) {
        exposition_label(out, "kind", writes ? "write" : "read", NULL);
        exposition_add_histogram(out, "request_duration_seconds",
                                 writes ? &total.write_latency : &total.read_latency,
                                 "Time from reading a request to having its reply.");
        exposition_add_histogram(
            out, "value_size_bytes", writes ? &total.written_sizes : &total.read_sizes,
            "Sizes of clients' values. Those up to 16 KiB are sampled under load.");
    }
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
        {"state_bytes", (double)journal_size(), "The size of the journal in state_dir."},
        {"state_failed", journal_has_failed(), "1 while state_dir cannot be written."},
        {"last_reload_failed", status->reloads.last_failed,
         "1 if the last reload or upgrade failed."},
        {"last_reload_time_seconds", (double)status->reloads.last_at,
         "When the last reload ended, in Unix time; 0 before the first."},
    };
    exposition_label(out, NULL);
    exposition_add(out, rows, ARRAY_LENGTH(rows));
    exposition_label(out, "outcome", "applied", NULL);
    exposition_add_one(out, "reloads_total", (double)status->reloads.applied,
                       "Reloads by outcome.");
    exposition_label(out, "outcome", "failed", NULL);
    exposition_add_one(out, "reloads_total", (double)status->reloads.failed, "");
    exposition_label(out, "version", PACKAGE_VERSION, NULL);
    exposition_add_one(out, "build_info", 1, "Always 1; the label has the version.");
}

static void add_worker(struct exposition *out, unsigned index)
{
    char name[16];
    snprintf(name, sizeof name, "%u", index);
    exposition_label(out, "worker", name, NULL);
    exposition_add_one(out, "worker_clients",
                       (double)tally_get(&counters_of(index)->gauges[GAUGE_CLIENTS]),
                       "Clients of one worker.");
}

/* Of the last hand-over too, until the next reload. */
static bool has_lost_keys(const struct handover *handover)
{
    const struct handover_progress *progress =
        handover->ended_lately ? handover->ended : handover->progress;
    return progress &&
           (progress->keys_lost > 0 ||
            fleet_sweep_state(progress, !handover_needs_servers(handover)) == SWEEP_INCOMPLETE);
}

static void add_pool(struct exposition *out, const struct snapshot *snapshot,
                     const struct pool *pool)
{
    const struct handover *handover = &snapshot->handovers[pool->index];
    static const struct handover_progress idle;
    const struct handover_progress *progress = handover->progress ? handover->progress : &idle;
    struct pool_lane reads;
    pool_counts_sum(pool->counts, &reads);
    const struct sample rows[] = {
        {"pool_hits_total", (double)reads.hits, "Keys that a read found in the pool."},
        {"pool_misses_total", (double)reads.misses, "Keys that a read did not find there."},
        {"pool_servers", (double)pool->node_count, "Servers in the pool."},
        {"pool_live_servers", (double)fleet_live_owners(pool), "Servers that are up and own keys."},
        {"handover_phase", handover->phase,
         "0 without a hand-over, 1 while keys move, 2 while only writes reach previous owners."},
        {"handover_remaining_seconds", fleet_handover_seconds_left(handover, pool),
         "Time left of `handover` while keys move, and else 0."},
        {"handover_keys", (double)progress->keys_moved, "Items that this hand-over has moved."},
        {"sweep_incomplete", has_lost_keys(handover),
         "1 once a sweep has lost or left keys, until the reload after its hand-over."},
        {"sweep_state", fleet_sweep_state(progress, !handover_needs_servers(handover)),
         "0 off, 1 running, 2 done, 3 incomplete."},
    };
    exposition_label(out, "pool", pool->config->name, NULL);
    exposition_add(out, rows, ARRAY_LENGTH(rows));

    char digest[17];
    snprintf(digest, sizeof digest, FINGERPRINT_FORMAT,
             layout_pool_fingerprint(snapshot->layout, pool));
    exposition_label(out, "pool", pool->config->name, "fingerprint", digest, NULL);
    exposition_add_one(out, "pool_fingerprint_info", 1,
                       "Always 1; the label is equal on proxies that place keys alike.");
    for (size_t i = 0; i < pool->node_count; i++) {
        exposition_label(out, "pool", pool->config->name, "server", pool->nodes[i].name, "address",
                         pool->nodes[i].address.text, NULL);
        exposition_add_one(out, "server_share", pool->nodes[i].share,
                           "The part of the pool's keys it owns.");
        double refilled;
        bool is_refilling = fleet_is_refilling(pool, &pool->nodes[i], &refilled);
        exposition_add_one(
            out, "server_refilled_ratio", is_refilling ? refilled : 1,
            "Under 1 while a replica lacks keys: the part of its refill that is done.");
    }
}

static void add_removal(struct exposition *out, bool is_removed, bool is_safe)
{
    const struct sample rows[] = {
        {"server_removed", is_removed, "1 if a change has taken the server out of its pools."},
        {"server_safe_to_switch_off", is_safe, "1 once the map is stable without it."},
    };
    exposition_add(out, rows, ARRAY_LENGTH(rows));
}

/* A server may have left several pools. */
static void add_departures(struct exposition *out, const struct snapshot *snapshot)
{
    json_t *seen = json_object();
    for (size_t i = 0; i < snapshot->layout->pool_count; i++) {
        json_t *servers = departures_describe(snapshot, &snapshot->layout->pools[i]);
        FOR_EACH_ELEMENT (server, servers) {
            exposition_label(out, "server", text_in(server, "name"), "address",
                             text_in(server, "address"), NULL);
            if (!flag_in(seen, text_in(server, "address")))
                add_removal(out, true, true);
            put(seen, text_in(server, "address"), json_true());
        }
        json_decref(servers);
    }
    json_decref(seen);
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
        {"server_failing", recent_diagnose(server).degradation == DEGRADED_FAILING,
         "1 while it is up, but has lately failed over 1% of its requests."},
        {"server_error_replies_total", (double)total.error_replies, "Its replies of SERVER_ERROR."},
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
    exposition_label(out, "server", fleet_server_name(snapshot, server), "address",
                     server->address.text, NULL);
    add_removal(out, fleet_is_removed(snapshot, server), fleet_may_switch_off(snapshot, server));
    exposition_add(out, rows, ARRAY_LENGTH(rows));
    exposition_add_histogram(out, "server_duration_seconds", &total.latency,
                             "Time that the server took to reply.");
}

void metrics_serve(struct evhttp_request *request, const struct admin *admin)
{
    const struct daemon_status *status = admin->status;
    const struct snapshot *snapshot = status->snapshot;
    struct exposition *out = &(struct exposition){0};
    add_traffic(out);
    add_daemon(out, status);
    map_status_add_metrics(out, status);
    group_status_add_metrics(out);
    mirrors_add_metrics(out, snapshot);
    rules_add_metrics(out, snapshot->layout->config->rules);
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
