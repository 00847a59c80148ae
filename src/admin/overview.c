/* GET /ring, the running proxy as JSON; and GET /arcs, who owns evenly spaced positions. */
#include <math.h>
#include <stdlib.h>

#include "admin/departures.h"
#include "admin/fleet.h"
#include "admin/group_status.h"
#include "admin/map_status.h"
#include "admin/mirrors.h"
#include "admin/problems.h"
#include "admin/recent.h"
#include "admin/routes.h"
#include "admin/rules.h"
#include "base/clock.h"
#include "placement/fingerprint.h"
#include "state/journal.h"

enum { ARC_COUNT = 1024 };

static const char *cause_of(const struct server *server, const struct trouble *trouble)
{
    if (!server->endpoint_version)
        return "its name does not resolve";
    if (trouble->cause[0])
        return trouble->cause;
    if (!server_is_admitted(server))
        return "it has yet to answer the check for other addresses of the same memcached";
    if (server->map.is_contested)
        return "it has another pool's map";
    if (!server->map.is_trusted)
        return "only the map names it, and it has not shown that map yet";
    if (!server_is_confirmed(server) || server->ledger->map.has_unconfirmed_name)
        return "a name of it has a new address, on which the proxies have yet to agree";
    switch (atomic_load(&server->ledger->map.presence)) {
    case PRESENCE_LEAVING:
    case PRESENCE_OUT:
        return "it has failed, and the map has yet to take it back";
    case PRESENCE_JOINING:
        return "it is being cleaned of the writes that it missed";
    case PRESENCE_IN:
        break;
    }
    return ledger_has_untold_loss(server->ledger)
               ? "it has missed a flush or unrecorded writes, and has yet to be cleaned"
               : NULL;
}

static json_t *describe_server(const char *name, struct server *server)
{
    static const char *const presences[] = {
        [PRESENCE_IN] = "in",
        [PRESENCE_LEAVING] = "leaving",
        [PRESENCE_OUT] = "out",
        [PRESENCE_JOINING] = "joining",
    };
    struct trouble trouble = server_get_trouble(server);
    struct lane total = {0};
    server_sum_lanes(server, &total);

    json_t *object = json_object();
    put(object, "name", response_string(name));
    put(object, "address", response_string(server->address.text));
    put(object, "up", json_boolean(fleet_is_serving(server)));
    put(object, "health", json_string(fleet_health(server)));
    put(object, "presence", json_string(presences[atomic_load(&server->ledger->map.presence)]));
    put(object, "cause", response_string(cause_of(server, &trouble)));
    put(object, "since", json_integer(trouble.since));
    static const char *const degradations[] = {NULL, "failing", "slow"};
    struct diagnosis diagnosis = recent_diagnose(server);
    put(object, "degraded", response_string(degradations[diagnosis.degradation]));
    put(object, "symptom", response_name(diagnosis.symptom));
    put_count(object, "missed_writes", server->ledger->missed.count);
    put_count(object, "requests", total.requests);
    put_count(object, "errors", total.errors);
    put_count(object, "error_replies", total.error_replies);
    put_count(object, "refused", total.refused);
    put_count(object, "queue_depth", total.queue_depth);
    put_count(object, "bytes_in", total.bytes_read);
    put_count(object, "bytes_out", total.bytes_written);
    put(object, "wait_seconds", json_real((double)total.latency.sum / SECOND));
    return object;
}

/* Aliases have counts of their own, so only the very same server is shared. */
static json_t *describe_sharers(const struct layout *layout, const struct pool *own,
                                const struct server *server)
{
    json_t *names = json_array();
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        for (size_t i = 0; pool != own && i < pool->node_count; i++)
            if (pool->nodes[i].server == server)
                json_array_append_new(names, response_string(pool->config->name));
    return names;
}

static json_t *describe_pool_server(const struct snapshot *snapshot, const struct pool *pool,
                                    const struct node *node)
{
    json_t *object = describe_server(node->name, node->server);
    put(object, "zone", response_string(node->zone));
    put(object, "weight", json_real((double)node->weight / WEIGHT_UNIT));
    put(object, "share", json_real(node->share));
    double refilled;
    put(object, "refilling",
        fleet_is_refilling(pool, node, &refilled) ? json_real(refilled) : json_null());
    put(object, "shared_with", describe_sharers(snapshot->layout, pool, node->server));
    put(object, "safe_to_switch_off",
        node->weight > 0 ? json_null()
                         : json_boolean(fleet_may_switch_off(snapshot, node->server)));
    return object;
}

/* The hand-over's servers that are not the pool's: those that it removes, and those that join. */
static void put_outsiders(json_t *object, const struct snapshot *snapshot,
                          const struct handover *handover)
{
    json_t *removed = json_array();
    json_t *joining = json_array();
    for (size_t i = 0; i < handover->server_count; i++) {
        struct server *server = handover->servers[i];
        bool is_removed = fleet_is_removed(snapshot, server);
        if (!is_removed &&
            (snapshot_has_node(snapshot, server) || !fleet_is_next(snapshot, server)))
            continue;
        json_t *described = describe_server(fleet_server_name(snapshot, server), server);
        if (is_removed)
            put(described, "safe_to_switch_off",
                json_boolean(fleet_may_switch_off(snapshot, server)));
        json_array_append_new(is_removed ? removed : joining, described);
    }
    put(object, "removed", removed);
    put(object, "joining", joining);
}

/* A pool that only the file has is shown with the first that has its map. */
static const struct pool *host_of(const struct layout *layout, const struct pool *wanted)
{
    const struct pool *host = layout_pool_named(layout, wanted->config->name);
    for (size_t i = 0; !host && i < layout->pool_count; i++)
        if (layout->pools[i].lease == wanted->lease)
            host = &layout->pools[i];
    return host;
}

/* The servers that only the file has so far. */
static json_t *describe_proposed(const struct snapshot *snapshot, const struct pool *pool)
{
    json_t *proposed = json_array();
    const struct layout *file = snapshot->wanted;
    for (const struct pool *wanted = file->pools; wanted < file->pools + file->pool_count;
         wanted++) {
        if (wanted->fingerprint == pool->fingerprint || wanted->lease != pool->lease ||
            host_of(snapshot->layout, wanted) != pool)
            continue;
        for (const struct node *node = wanted->nodes; node < wanted->nodes + wanted->node_count;
             node++)
            if (!snapshot_pool_uses(snapshot, pool, node->server))
                json_array_append_new(proposed, describe_server(node->name, node->server));
    }
    return proposed;
}

static json_t *describe_sweep(const struct handover_progress *progress, bool is_over)
{
    static const char *const states[] = {
        [SWEEP_OFF] = "off",
        [SWEEP_RUNNING] = "running",
        [SWEEP_DONE] = "done",
        [SWEEP_INCOMPLETE] = "incomplete",
    };
    json_t *object = json_object();
    put(object, "state", json_string(states[fleet_sweep_state(progress, is_over)]));
    put_count(object, "keys_scanned", progress->keys_scanned);
    put_count(object, "servers_swept", progress->servers_swept);
    put_count(object, "servers_to_sweep", progress->servers_to_sweep);
    put_count(object, "servers_refusing", progress->servers_refusing);
    put_count(object, "keys_lost", progress->keys_lost);
    return object;
}

static json_t *describe_warnings(const struct handover_progress *progress, bool is_over)
{
    json_t *warnings = json_array();
    if (fleet_sweep_state(progress, is_over) == SWEEP_INCOMPLETE)
        json_array_append_new(warnings,
                              json_sprintf("the sweep finished only %u of %u servers, and the keys "
                                           "that it did not reach miss",
                                           progress->servers_swept, progress->servers_to_sweep));
    if (progress->keys_lost > 0)
        json_array_append_new(warnings, json_sprintf("the sweep lost %" PRIu64
                                                     " items that their new owners did not take",
                                                     progress->keys_lost));
    return warnings;
}

static json_t *describe_outcome(const struct handover_progress *progress, bool is_over)
{
    json_t *object = json_object();
    put_count(object, "keys_moved", progress->keys_moved);
    put(object, "sweep", describe_sweep(progress, is_over));
    put(object, "warnings", describe_warnings(progress, is_over));
    return object;
}

static json_t *describe_last_handover(const struct snapshot *snapshot, const struct pool *pool)
{
    const struct handover *handover = &snapshot->handovers[pool->index];
    if (!handover->ended)
        return json_null();
    json_t *object = describe_outcome(handover->ended, true);
    put(object, "ended_at", json_integer(handover->ended->ended_at));
    put(object, "reloaded_since", json_boolean(!handover->ended_lately));
    put(object, "removed", departures_describe(snapshot, pool));
    return object;
}

static const char *name_phase(const struct snapshot *snapshot, const struct pool *pool)
{
    const struct handover *handover = &snapshot->handovers[pool->index];
    if (handover->is_switching)
        return fleet_is_learning(snapshot, pool) ? "learning" : "switching";
    return handover->phase == HANDOVER_MOVING ? "moving" : "deleting";
}

static json_t *describe_handover(const struct snapshot *snapshot, const struct pool *pool)
{
    const struct handover *handover = &snapshot->handovers[pool->index];
    if (handover->phase == HANDOVER_NONE)
        return json_null();

    double left = fleet_handover_seconds_left(handover, pool);
    bool is_finished = !handover_needs_servers(handover);
    json_t *object = describe_outcome(handover->progress, is_finished);
    put(object, "finished", json_boolean(is_finished));
    put(object, "progress",
        handover->is_switching ? json_null()
                               : json_real(handover_fraction(handover, pool, clock_now())));
    put(object, "phase", json_string(name_phase(snapshot, pool)));
    put(object, "seconds_left",
        fleet_handover_is_timed(handover) ? json_integer((json_int_t)ceil(left)) : json_null());
    put_count(object, "seconds_elapsed", (clock_now() - handover->started) / SECOND);
    put_outsiders(object, snapshot, handover);
    return object;
}

/* `map` is its part of map_status_describe(). */
static json_t *describe_pool(const struct snapshot *snapshot, const struct pool *pool, json_t *map)
{
    json_t *prefixes = json_array();
    for (size_t i = 0; i < pool->config->prefix_count; i++)
        json_array_append_new(prefixes, response_string(pool->config->prefixes[i]));
    json_t *servers = json_array();
    for (size_t i = 0; i < pool->node_count; i++)
        json_array_append_new(servers, describe_pool_server(snapshot, pool, &pool->nodes[i]));

    json_t *object = json_object();
    put(object, "name", response_string(pool->config->name));
    put(object, "prefixes", prefixes);
    put(object, "fingerprint",
        json_sprintf(FINGERPRINT_FORMAT, layout_pool_fingerprint(snapshot->layout, pool)));
    put(object, "hash", json_string(hash_function_name(pool->config->placement.hasher.function)));
    put_count(object, "points", pool->ring ? ring_point_count(pool->ring) : 0);
    put_count(object, "replicas", pool->config->replicas);
    put(object, "ready", json_boolean(fleet_live_owners(pool) > 0));
    json_object_update(object, map);
    put(object, "servers", servers);
    put(object, "proposed", describe_proposed(snapshot, pool));
    put(object, "handover", describe_handover(snapshot, pool));
    put(object, "mirror", mirrors_describe(pool));
    put(object, "mirror_of",
        response_string(pool->mirror_of ? pool->mirror_of->config->name : NULL));
    put(object, "last_handover", describe_last_handover(snapshot, pool));
    return object;
}

static uint64_t sum_of_metric(const struct counters *counters, const char *metric)
{
#define AS_METRIC(identifier, name, ...) name,
    static const char *const metrics[] = {COUNTER_TABLE(AS_METRIC)};
    uint64_t sum = 0;
    for (size_t i = 0; i < COUNTER_COUNT; i++)
        if (strcmp(metrics[i], metric) == 0)
            sum += counters->counts[i];
    return sum;
}

/* Pairs of an upper bound in seconds, null for the last, and the requests in that bucket. */
static json_t *describe_latency(const struct counters *counters)
{
    json_t *buckets = json_array();
    for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++) {
        json_t *bound =
            i + 1 < HISTOGRAM_BUCKETS ? json_real((double)histogram_bound(i) / SECOND) : NULL;
        uint64_t count = counters->read_latency.buckets[i] + counters->write_latency.buckets[i];
        json_array_append_new(buckets, json_pack("[o?, I]", bound, (json_int_t)count));
    }
    return buckets;
}

static json_t *describe_traffic(void)
{
    struct counters counters;
    counters_sum(&counters, 0);

    json_t *object = json_object();
    put_count(object, "clients", counters.gauges[GAUGE_CLIENTS]);
    put_count(object, "requests", sum_of_metric(&counters, "requests_total"));
    put_count(object, "errors", sum_of_metric(&counters, "errors_total"));
    put_count(object, "hits", counters.counts[COUNTER_HITS]);
    put_count(object, "misses", counters.counts[COUNTER_MISSES]);
    put(object, "latency", describe_latency(&counters));
    return object;
}

static json_t *split_lines(const char *text)
{
    json_t *lines = json_array();
    char *copy = xstrdup(text ? text : "");
    for (char *rest = copy; rest && *rest;)
        json_array_append_new(lines, response_string(strsep(&rest, "\n")));
    free(copy);
    return lines;
}

static json_t *describe_last_reload(const struct daemon_status *status)
{
    if (!status->reloads.last_at)
        return json_null();
    json_t *object = json_object();
    put(object, "ok", json_boolean(!status->reloads.last_failed));
    put(object, "at", json_integer(status->reloads.last_at));
    put(object, "message", response_string(status->reloads.last_message));
    put(object, "warnings", split_lines(status->reloads.last_warnings));
    return object;
}

/* Unlike the generation, it is new after an upgrade too. */
static json_t *describe_revision(const struct snapshot *snapshot)
{
    static uint64_t first_asked_at;
    first_asked_at = first_asked_at ? first_asked_at : clock_now();
    return json_sprintf("%" PRIx64 "-%" PRIu64, first_asked_at, snapshot->generation);
}

void overview_serve_ring(struct evhttp_request *request, const struct admin *admin)
{
    const struct daemon_status *status = admin->status;
    const struct snapshot *snapshot = status->snapshot;
    json_t *pools = json_array();
    json_t *maps = map_status_describe(status);
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        json_array_append_new(
            pools, describe_pool(snapshot, &snapshot->layout->pools[i], json_array_get(maps, i)));
    json_decref(maps);

    json_t *object = json_object();
    put(object, "version", json_string(PACKAGE_VERSION));
    put(object, "started_at", json_integer(status->started_at));
    put(object, "now", json_integer(time(NULL)));
    put(object, "draining", json_boolean(status->draining));
    put(object, "stuck", json_boolean(status->stuck));
    put(object, "state_failed", json_boolean(journal_has_failed()));
    put_count(object, "generation", snapshot->generation);
    put(object, "revision", describe_revision(snapshot));
    put(object, "last_reload", describe_last_reload(status));
    put(object, "group", group_status_describe());
    put(object, "pools", pools);
    put(object, "rules", rules_describe(snapshot->layout->config->rules));
    put(object, "traffic", describe_traffic());
    problems_add(object);
    response_send_json(request, HTTP_OK, object);
}

static size_t point_in_arc(const struct pool *pool, uint64_t arc)
{
    size_t points = ring_point_count(pool->ring);
    /* In a row of slots, neighbouring positions have nothing in common. */
    if (ring_is_modular(pool->ring))
        return (size_t)(arc * points / ARC_COUNT);
    uint64_t positions = ring_arc_end(pool->ring, points);
    return ring_find(pool->ring, (uint32_t)(arc * positions / ARC_COUNT));
}

void overview_serve_arcs(struct evhttp_request *request, const struct admin *admin)
{
    const struct layout *layout = admin->status->snapshot->layout;
    json_t *pools = json_array();
    for (size_t i = 0; i < layout->pool_count; i++) {
        const struct pool *pool = &layout->pools[i];
        json_t *owners = json_array();
        for (uint32_t arc = 0; pool->ring && arc < ARC_COUNT; arc++) {
            size_t owner = ring_owner(pool->ring, point_in_arc(pool, arc));
            json_array_append_new(owners, json_integer((json_int_t)owner));
        }
        json_array_append_new(pools, owners);
    }

    json_t *object = json_object();
    put_count(object, "generation", admin->status->snapshot->generation);
    put(object, "revision", describe_revision(admin->status->snapshot));
    put(object, "pools", pools);
    response_send_json(request, HTTP_OK, object);
}
