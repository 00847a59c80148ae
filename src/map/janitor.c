#include "map/janitor.h"

#include <inttypes.h>

#include "backend/abandoned.h"
#include "backend/probe.h"
#include "backend/view.h"
#include "base/log.h"
#include "map/invalidator.h"
#include "map/rounds.h"
#include "map/sweep.h"
#include "map/walk.h"

/* `snapshot` is the one that routes from now on. */
static void report_end(const struct pool *pool, const struct handover *handover,
                       const struct snapshot *snapshot)
{
    struct handover_progress *progress = handover->progress;
    const char *name = pool->config->name;
    if (progress->end_logged)
        return;
    progress->end_logged = true;
    log_info("pool %s: hand-over finished, %" PRIu64 " keys moved", name, progress->keys_moved);
    if (progress->sweep == SWEEP_RUNNING || progress->sweep == SWEEP_INCOMPLETE)
        log_warning("pool %s: the sweep finished %u of %u servers: the keys that it did not "
                    "reach now miss",
                    name, progress->servers_swept, progress->servers_to_sweep);
    for (size_t i = 0; i < handover->server_count; i++)
        if (!snapshot_needs_server(snapshot, handover->servers[i]))
            log_info("pool %s: server %s is safe to switch off", name,
                     handover->servers[i]->address.text);
}

static void report_start(const struct pool *pool, const struct handover *handover)
{
    struct handover_progress *progress = handover->progress;
    /* Until every proxy has switched, the other placement may be the next one. */
    if (handover->is_switching || progress->start_logged)
        return;
    progress->start_logged = true;
    log_info("pool %s: hand-over started, from %zu servers", pool->config->name,
             handover->server_count);
}

static bool has_node(const struct layout *layout, const struct server *server)
{
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        if (!pool->mirror_of && pool_has_server(pool, server))
            return true;
    return false;
}

/* Not by a hand-over's servers, which lack one that was an alias when the snapshot was made. */
static bool is_in_a_map(const struct snapshot *snapshot, const struct server *server)
{
    for (size_t i = 0; i < snapshot->part_count; i++)
        for (size_t j = 0; j < snapshot->parts[i].history.other_count; j++)
            if (has_node(snapshot->parts[i].history.others[j], server))
                return true;
    return has_node(snapshot->layout, server);
}

/*
 * A server that no map names is cleaned before it gets keys, so what it has missed is no matter. If
 * the file names it, that cleaning may be over, and its name may have moved since.
 */
static void forget_outages(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct server *server = snapshot->servers[i];
        if ((ledger_withholds(server->ledger) || server->map.is_contested) &&
            !is_in_a_map(snapshot, server)) {
            server->map.is_contested = false;
            server->ledger->map.presence = PRESENCE_IN;
            if (!has_node(snapshot->wanted, server))
                ledger_note_told(server->ledger, server->ledger->losses.count);
        }
    }
}

/* A pool that is gone may only have another name, under which its hand-over goes on. */
static bool handover_has_ended(const struct pool *pool, const struct snapshot *snapshot)
{
    const struct pool *next = layout_pool_named(snapshot->layout, pool->config->name);
    return next && !snapshot->handovers[next->index].progress;
}

void janitor_adopt(const struct snapshot *snapshot)
{
    const struct snapshot *before = current_view->snapshot;
    for (size_t i = 0; i < before->layout->pool_count; i++) {
        const struct pool *pool = &before->layout->pools[i];
        if (before->handovers[i].progress && handover_has_ended(pool, snapshot))
            report_end(pool, &before->handovers[i], snapshot);
    }
    view_adopt(snapshot);
    forget_outages(snapshot);
    rounds_review();
    sweeps_review();
}

static void check_releases(const struct pool *pool, const struct handover *handover)
{
    bool copies = pool->config->replicas > 1 || handover->progress;
    for (size_t i = 0; copies && i < pool->node_count; i++)
        probe_check_release(pool->nodes[i].server);
    for (size_t i = 0; i < handover->server_count; i++)
        probe_check_release(handover->servers[i]);
}

void janitor_tick(void)
{
    const struct snapshot *snapshot = current_view->snapshot;
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        check_releases(&snapshot->layout->pools[i], &snapshot->handovers[i]);
    for (size_t i = 0; i < snapshot->server_count; i++) {
        abandoned_tick_inherited(snapshot->servers[i]);
        probe_tick(snapshot->servers[i], snapshot->longest_timeout);
        invalidator_tick(snapshot->servers[i]);
    }
    invalidator_tick_unplaced();
    forget_outages(snapshot);
    rounds_tick();
    sweeps_tick();
    walks_tick();
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (snapshot->handovers[i].progress)
            report_start(&snapshot->layout->pools[i], &snapshot->handovers[i]);
}
