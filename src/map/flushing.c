#include "map/flushing.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "job/flushes.h"

enum { FULL_LIFETIME = RELATIVE_EXPTIME_MAX, SHORTEST_LIFETIME = 24 * 3600 };

/* One delayed flush on its way to the servers. */
struct flush_run {
    struct flushing *flushing; /* NULL once that has stopped */
    uint32_t id;
    uint32_t space;
    size_t pending;
};

struct branch {
    struct flush_run *run;
    struct server *server;
};

void flushing_note_round(struct flushing *flushing, struct tracker *tracker)
{
    struct lease *lease = &tracker->domain->lease;
    uint64_t noted = lease->flushes_noted;
    if (atomic_exchange(&lease->has_partial_flush, false) || noted != flushing->noted)
        FOR_EACH_SITE (tracker)
            site->evictions = 0;
    if (noted == flushing->noted)
        return;
    flushing->noted = noted;
    flushing->wanted_due = lease->flush_due;
    flushing->wanted = flushing->wanted_due ? map_random_id() : 0;
    flushing->replaced = tracker->map ? tracker->map->flush : 0;
    flushing->seen_at = 0;
}

static void learn_due(struct flushing *flushing, const struct tracker *tracker)
{
    const struct map *map = tracker->map;
    uint64_t passed = 0;
    FOR_EACH_SITE (tracker)
        if (site_shows(site, map) && site->lifetime > 0 && site->lifetime < FULL_LIFETIME)
            passed = MAX(passed, (uint64_t)(FULL_LIFETIME - site->lifetime));
    flushing->id = map->flush;
    flushing->due = clock_now() + (map->flush_seconds - MIN(passed, map->flush_seconds)) * SECOND;
}

uint64_t flushing_due(struct flushing *flushing, struct tracker *tracker)
{
    const struct map *map = tracker->map;
    if (!map->flush || map->flush == flushing->sent)
        return UINT64_MAX;
    if (flushing->id != map->flush)
        learn_due(flushing, tracker);
    if (flushing->due > clock_now())
        tracker_hurry(tracker, flushing->due);
    return flushing->due;
}

int32_t flushing_lifetime(const struct flushing *flushing, const struct map *map)
{
    if (!map->flush)
        return 0;
    int64_t left = ((int64_t)flushing->due - (int64_t)clock_now()) / (int64_t)SECOND + 1;
    int64_t passed = flushing->id == map->flush ? MAX(map->flush_seconds - left, 0) : 0;
    return (int32_t)MAX(FULL_LIFETIME - passed, SHORTEST_LIFETIME);
}

static void leave(struct flush_run *run)
{
    if (--run->pending > 0)
        return;
    flushes_end(run->space);
    if (run->flushing) {
        run->flushing->sent = run->id;
        run->flushing->run = NULL;
        leases_wake();
    }
    free(run);
}

static void on_flushed(void *context, const struct own_reply *reply)
{
    struct branch *branch = context;
    if (reply->result == OWN_FAILED)
        ledger_miss_flush(branch->server->ledger);
    leave(branch->run);
    free(branch);
}

static void flush(struct flush_run *run, struct server *server)
{
    struct branch *branch = xmalloc(sizeof *branch);
    *branch = (struct branch){run, server};
    run->pending++;
    own_send(server, VERB_FLUSH_ALL, "", on_flushed, branch);
}

static void carry_out(struct flushing *flushing, struct tracker *tracker)
{
    struct flush_run *run = flushing->run = xmalloc(sizeof *run);
    *run = (struct flush_run){.flushing = flushing, .id = flushing->id, .pending = 1};
    FOR_EACH_POOL (tracker, current_view->layout)
        run->space = pool->config->port_only ? pool->space : 0;
    flushes_begin(current_view, run->space);
    FOR_EACH_SITE (tracker) {
        if (site->is_in_map && site_fails(site))
            ledger_miss_flush(site->server->ledger);
        else if (site->is_in_map)
            flush(run, site->server);
    }
    FOR_EACH_POOL (tracker, current_view->layout)
        if (pool->mirror)
            flushes_reach_mirror(pool->mirror);
    leave(run);
}

static bool map_is_back(const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        if (site->is_voter && site->has_answered && site_shows(site, tracker->map))
            return true;
    FOR_EACH_SITE (tracker)
        if (site->is_voter && site->has_answered && !site_loses_map(site))
            return false;
    return true;
}

/* A rival amendment would undo a delayed flush. It shows within two rounds. */
static bool may_be_beaten(const struct flushing *flushing, const struct tracker *tracker)
{
    return flushing->wanted && tracker->round_began < flushing->seen_at + tracker->map->lease / 2;
}

void flushing_advance(struct flushing *flushing, struct tracker *tracker)
{
    const struct map *map = tracker->map;
    struct lease *lease = &tracker->domain->lease;
    bool is_due = map->flush && map->flush != flushing->sent && clock_now() >= flushing->due;
    if (flushing->wanted == flushing->sent) /* it fell due before its client was answered */
        flushing->wanted = 0;
    if (map->flush == flushing->wanted && !flushing->seen_at)
        flushing->seen_at = clock_now();
    /* Another proxy's has come after it. */
    if (flushing->wanted && flushing->seen_at && map->flush && map->flush != flushing->replaced)
        flushing->wanted = map->flush;
    if (is_due || flushing->run) {
        if (!flushing->run)
            carry_out(flushing, tracker);
    } else if (lease->flushes_posted != flushing->noted && map->flush != flushing->wanted) {
        struct map *draft = tracker_edit(tracker);
        uint64_t delay = flushing->wanted_due - MIN(flushing->wanted_due, clock_now());
        draft->flush = flushing->id = flushing->wanted;
        draft->flush_seconds = (uint32_t)((delay + SECOND / 2) / SECOND);
        flushing->due = flushing->wanted_due;
        flushing->seen_at = 0;
    } else if (map->flush && map->flush == flushing->sent) {
        tracker_edit(tracker)->flush = 0;
    } else if (!tracker->draft && map_is_back(tracker) && !may_be_beaten(flushing, tracker)) {
        lease->flushes_posted = flushing->noted;
    }
}

void flushing_stop(struct flushing *flushing)
{
    if (flushing->run)
        flushing->run->flushing = NULL;
}
