#include "map/sweep.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "map/refill.h"
#include "map/walk.h"

#define GIVE_UP "give them up with `handover = off` in every file"

struct sweep {
    struct handover_progress *progress; /* names the hand-over */
    LIST_ENTRY(sweep) entry;
    size_t count;
    struct walk walks[];
};

static LIST_HEAD(, sweep) sweeps;

static bool is_sweeping(const struct pool *pool, const struct handover *handover)
{
    return pool->config->sweep && pool->config->handover && pool->lease->sweeps && pool->ring &&
           !handover->is_switching && handover->phase == HANDOVER_MOVING;
}

static enum relocation_need need_of(const struct walk *walk, const struct dumped_key *key)
{
    return relocation_need(walk->pool, walk->server, !walk->has_filled_replicas, key);
}

static void start(const struct pool *pool, const struct handover *handover)
{
    size_t count = handover->server_count;
    struct sweep *sweep = xcalloc(1, sizeof *sweep + count * sizeof *sweep->walks);
    sweep->progress = handover->progress;
    sweep->count = count;
    LIST_INSERT_HEAD(&sweeps, sweep, entry);
    for (size_t i = 0; i < count; i++) {
        sweep->walks[i] = (struct walk){.pool = pool,
                                        .server = handover->servers[i],
                                        .need = need_of,
                                        .server_count = (unsigned)count};
        walk_start(&sweep->walks[i]);
    }
    sweep->progress->servers_swept = 0;
    sweep->progress->servers_to_sweep = (unsigned)count;
    sweep->progress->sweep = SWEEP_RUNNING;
}

static void end(struct sweep *sweep)
{
    for (size_t i = 0; i < sweep->count; i++)
        walk_stop(&sweep->walks[i]);
    sweep->progress->servers_refusing = 0;
    LIST_REMOVE(sweep, entry);
    free(sweep);
}

static void report_done(const char *name, const struct handover_progress *progress)
{
    if (progress->keys_lost > 0)
        log_warning("pool %s: the sweep lost %" PRIu64
                    " items that could not be copied: check that "
                    "their new owners have room, as large an item size (-I), and memcached 1.6.13",
                    name, progress->keys_lost);
    log_info("pool %s: sweep done, %" PRIu64 " keys moved", name, progress->keys_moved);
}

/* Whether each key that `former` gave the server has a whole replica there. */
static bool has_whole_replicas(const struct tracker *tracker, const struct pool *former,
                               const struct server *server)
{
    if (!former->ring || former->mirror_of || !pool_has_server(former, server))
        return true;
    bool *is_whole = xcalloc(former->node_count, sizeof *is_whole);
    for (size_t i = 0; i < former->node_count; i++) {
        const struct site *site = tracker_site(tracker, &former->nodes[i].address);
        is_whole[i] = site && refill_is_whole(site);
    }
    bool has_all = true;
    for (size_t point = 0; has_all && point < ring_point_count(former->ring); point++) {
        if (is_whole[ring_owner(former->ring, point)])
            continue;
        const struct node *replicas[REPLICAS_MAX];
        size_t count = pool_replicas_at(former, point, replicas);
        has_all = !server_is_among(server, replicas, count);
        for (size_t i = 0; i < count; i++)
            has_all |= is_whole[replicas[i] - former->nodes];
    }
    free(is_whole);
    return has_all;
}

/* Whether the server is dead, and the walks through the others bring all that it had. */
static bool is_needless(const struct pool *pool, const struct server *server)
{
    const struct tracker *tracker = CONTAINER_OF(pool->lease, struct domain, lease)->tracker;
    const struct handover *handover = &current_view->snapshot->handovers[pool->index];
    if (!tracker || !server->down || server->ledger->map.presence != PRESENCE_OUT)
        return false;
    for (size_t i = 0; i < handover->previous_count; i++)
        for (size_t j = 0; j < handover->previous[i]->pool_count; j++)
            if (!has_whole_replicas(tracker, &handover->previous[i]->pools[j], server))
                return false;
    return true;
}

static void note_progress(struct sweep *sweep, const struct pool *pool)
{
    struct handover_progress *progress = sweep->progress;
    unsigned swept = 0;
    unsigned refusing = 0;
    for (struct walk *walk = sweep->walks; walk < sweep->walks + sweep->count; walk++) {
        walk->pool = pool;
        swept += walk->is_done || is_needless(pool, walk->server);
        refusing += walk->refusal[0] && !walk->server->down;
        progress->keys_scanned += walk->keys_scanned;
        progress->keys_lost += walk->keys_lost;
        walk->keys_scanned = walk->keys_lost = 0;
    }
    progress->servers_swept = swept;
    progress->servers_refusing = refusing;
    if (swept == sweep->count) {
        report_done(pool->config->name, progress);
        progress->sweep = SWEEP_DONE;
    }
}

/* NULL when the current view no longer asks for the sweep. */
static const struct pool *pool_of(const struct sweep *sweep)
{
    for (size_t i = 0; current_view && i < current_view->layout->pool_count; i++) {
        const struct pool *pool = &current_view->layout->pools[i];
        const struct handover *handover = &current_view->snapshot->handovers[i];
        if (handover->progress != sweep->progress || handover->server_count != sweep->count)
            continue;
        for (size_t j = 0; j < sweep->count; j++)
            if (handover->servers[j] != sweep->walks[j].server)
                return NULL;
        return is_sweeping(pool, handover) ? pool : NULL;
    }
    return NULL;
}

void sweeps_review(void)
{
    for (struct sweep *sweep = LIST_FIRST(&sweeps), *next; sweep; sweep = next) {
        next = LIST_NEXT(sweep, entry);
        const struct pool *pool = pool_of(sweep);
        if (sweep->progress->sweep == SWEEP_RUNNING && pool)
            note_progress(sweep, pool);
        else if (sweep->progress->sweep == SWEEP_RUNNING)
            sweep->progress->sweep = SWEEP_INCOMPLETE;
        if (sweep->progress->sweep != SWEEP_RUNNING)
            end(sweep);
    }
}

void sweeps_tick(void)
{
    sweeps_review();
    const struct snapshot *snapshot = current_view->snapshot;
    for (size_t i = 0; i < snapshot->layout->pool_count; i++) {
        const struct handover *handover = &snapshot->handovers[i];
        if (!handover->progress)
            continue;
        enum sweep_state state = handover->progress->sweep;
        const struct pool *pool = &snapshot->layout->pools[i];
        if (is_sweeping(pool, handover) && (state == SWEEP_OFF || state == SWEEP_INCOMPLETE))
            start(pool, handover);
    }
}

static void wait_for_sources(struct tracker *tracker, const struct sweep *sweep,
                             const struct pool *pool)
{
    for (const struct walk *walk = sweep->walks; walk < sweep->walks + sweep->count; walk++) {
        if (is_needless(pool, walk->server))
            continue;
        const char *address = walk->server->address.text;
        if (!server_is_up(walk->server))
            tracker_wait_for(tracker, false, address,
                             "is down, and has keys to hand over: bring it back, or " GIVE_UP);
        else if (walk->refusal[0])
            tracker_wait_for(tracker, false, address, "has keys to hand over, but %s%s",
                             walk->refusal, walk->busy_since ? "" : ": mend that, or " GIVE_UP);
    }
}

static void wait_for_takers(struct tracker *tracker, const struct sweep *sweep,
                            const struct pool *pool)
{
    const struct handover *handover = &current_view->snapshot->handovers[pool->index];
    bool is_hindered = false;
    for (size_t i = 0; i < sweep->count; i++)
        is_hindered |= sweep->walks[i].was_hindered;
    for (const struct node *node = pool->nodes; node < pool->nodes + pool->node_count; node++)
        if (is_hindered && node->weight > 0 && node->server->down &&
            (!handover_has_server(handover, node->server) || is_needless(pool, node->server)))
            tracker_wait_for(tracker, false, node->address.text,
                             "is down, and has keys to take over: bring it back, or take it out "
                             "of the file");
}

void sweeps_note_waits(struct tracker *tracker)
{
    const struct sweep *sweep;
    LIST_FOREACH (sweep, &sweeps, entry) {
        const struct pool *pool = pool_of(sweep);
        if (pool && pool->lease == &tracker->domain->lease) {
            wait_for_sources(tracker, sweep, pool);
            wait_for_takers(tracker, sweep, pool);
        }
    }
}
