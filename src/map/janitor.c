#include "map/janitor.h"

#include <inttypes.h>

#include "backend/abandoned.h"
#include "backend/probe.h"
#include "backend/view.h"
#include "base/log.h"
#include "map/addresses.h"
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

static bool is_ledger_in_a_map(const struct snapshot *snapshot, const struct server *server)
{
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (server_is_same(snapshot->servers[i], server) && rounds_have(snapshot->servers[i]))
            return true;
    return false;
}

/* A server that no map names is cleaned before it gets keys, so what it has missed is no matter. */
static void forget_unmapped(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct server *server = snapshot->servers[i];
        struct ledger *ledger = server->ledger;
        if (server->name.is_looked_up && !rounds_have(server))
            addresses_forget(server);
        if ((ledger_withholds(ledger) || ledger->map.has_unconfirmed_name ||
             server->map.is_contested) &&
            !is_ledger_in_a_map(snapshot, server)) {
            server->map.is_contested = ledger->map.has_unconfirmed_name = false;
            ledger->map.presence = PRESENCE_IN;
            ledger_note_told(ledger, ledger->losses.count);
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
    rounds_review();
    forget_unmapped(snapshot);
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
    forget_unmapped(snapshot);
    rounds_tick();
    sweeps_tick();
    walks_tick();
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (snapshot->handovers[i].progress)
            report_start(&snapshot->layout->pools[i], &snapshot->handovers[i]);
}
