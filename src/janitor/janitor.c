#include "janitor/janitor.h"

#include <inttypes.h>

#include "backend/abandoned.h"
#include "backend/probe.h"
#include "backend/view.h"
#include "base/log.h"
#include "janitor/invalidator.h"
#include "janitor/recall.h"
#include "janitor/retractor.h"
#include "janitor/sweep.h"
#include "job/flushes.h"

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
        if (!snapshot_needs_server(snapshot, handover->servers[i], clock_now()))
            log_info("pool %s: server %s is safe to switch off", name,
                     handover->servers[i]->address.text);
}

static void report(const struct pool *pool, const struct handover *handover)
{
    struct handover_progress *progress = handover->progress;
    /* Until a whole group has switched, the other placement may be the next one. */
    if (handover->held_open && current_view->snapshot->shared)
        return;
    if (!progress->start_logged)
        log_info("pool %s: hand-over %s, from %zu servers", pool->config->name,
                 handover->held_open ? "held open by handover_with" : "started",
                 handover->server_count);
    progress->start_logged = true;
    if (!handover_needs_servers(handover, clock_now()))
        report_end(pool, handover, current_view->snapshot);
}

/* Without a hand-over, a server that has lost its weight can go at once. */
static void report_drained(const struct snapshot *before, const struct snapshot *snapshot)
{
    const struct layout *layout = snapshot->layout;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        for (const struct member *member = pool->members;
             member < pool->members + pool->member_count; member++)
            if (member->weight == 0 && !snapshot->handovers[pool->index].progress &&
                snapshot_gives_keys_to(before, member->server) &&
                !snapshot_needs_server(snapshot, member->server, clock_now()))
                log_info("pool %s: server %s is safe to switch off", pool->config->name,
                         member->address.text);
}

void janitor_adopt(const struct snapshot *snapshot)
{
    const struct snapshot *before = current_view->snapshot;
    for (size_t i = 0; i < before->layout->pool_count; i++) {
        const struct pool *pool = &before->layout->pools[i];
        const struct pool *namesake = layout_pool_named(snapshot->layout, pool->config->name);
        const struct handover *handover = &before->handovers[i];
        bool carried_on = namesake && snapshot->handovers[namesake->index].progress &&
                          !handover_is_swept(handover);
        if (handover->progress && !carried_on)
            report_end(pool, handover, snapshot);
    }
    report_drained(before, snapshot);
    flushes_catch_up_pools(before->layout, snapshot->layout);
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (!snapshot_server(before, snapshot->servers[i]->id))
            flushes_catch_up(snapshot->servers[i]);
    view_adopt(snapshot);
    for (size_t i = 0; i < before->server_count; i++)
        if (!snapshot_server(snapshot, before->servers[i]->id))
            recall_copies_of(before->servers[i]);
    sweeps_review();
}

static void check_releases(const struct pool *pool, const struct handover *handover)
{
    bool copies = pool->config->replicas > 1 || handover->progress;
    for (size_t i = 0; copies && i < pool->member_count; i++)
        probe_check_release(pool->members[i].server);
    for (size_t i = 0; i < handover->server_count; i++)
        probe_check_release(handover->servers[i]);
}

void janitor_tick(void)
{
    const struct snapshot *snapshot = current_view->snapshot;
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        check_releases(&snapshot->layout->pools[i], &snapshot->handovers[i]);
    for (size_t i = 0; i < snapshot->server_count; i++) {
        abandoned_tend_inherited(snapshot->servers[i]);
        probe_tend(snapshot->servers[i], snapshot->longest_timeout);
        invalidator_tend(snapshot->servers[i]);
    }
    retractor_tend();
    sweeps_tend();
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (snapshot->handovers[i].progress)
            report(&snapshot->layout->pools[i], &snapshot->handovers[i]);
}
