#include "map/refill.h"

#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/log.h"
#include "map/roll.h"
#include "map/walk.h"

/* A server that has refused items may have room for them by then. */
#define RETRY_DELAY (30 * SECOND)

struct refill {
    uint64_t term;      /* in which it began */
    uint64_t purpose;   /* see purpose_of() */
    uint64_t walked_at; /* when some walk, or the sweep, was last seen unfinished */
    size_t count;
    struct walk walks[];
};

static bool lacks_keys(const struct site *site)
{
    const struct site_refill *refill = &site->refill;
    return refill->is_replica && refill->boot && refill->filled_for &&
           refill->filled_for != refill->boot;
}

static bool can_be_refilled(const struct site *site)
{
    return lacks_keys(site) && server_has_known_boot(site->server) &&
           site->refill.boot == site->server->boot.id && server_is_up(site->server) &&
           !ledger_withholds(site->server->ledger);
}

bool refill_is_whole(const struct site *site)
{
    const struct server *server = site->server;
    return site->refill.filled_for && server_has_known_boot(server) &&
           site->refill.filled_for == server->boot.id && server_is_up(server) &&
           !ledger_withholds(server->ledger);
}

static void publish(const struct site *site)
{
    struct server *server = site->server;
    bool is_lacking = lacks_keys(site);
    if (is_lacking && !server->map.lacks_keys)
        log_info("server %s lacks keys, and is to be refilled from the other replicas",
                 server->address.text);
    else if (!is_lacking && server->map.lacks_keys && site->refill.is_replica && !server->down)
        log_info("server %s is refilled", server->address.text);
    const struct roll_notes *notes = &site->tracker->roll->notes;
    server->map.refilled_percent = is_lacking ? notes->refilled_percent : 0;
    server->map.is_refilling = is_lacking && notes->waits.count == 0;
    server->map.lacks_keys = is_lacking;
}

/* Nothing can be copied to or from an older release. */
static bool is_too_old(const struct server *server)
{
    return link_dialect(server) != DIALECT_META && link_dialect(server) != DIALECT_UNKNOWN;
}

void refill_note_boots(struct tracker *tracker)
{
    FOR_EACH_SITE (tracker) {
        struct site_refill *refill = &site->refill;
        uint32_t boot = site->server->boot.id;
        uint32_t usable = refill->is_replica && !is_too_old(site->server) ? boot : 0;
        if (refill->boot != usable) {
            refill->boot = usable;
            publish(site);
            tracker_hurry(tracker, 0);
        }
        if ((refill->is_replica || refill->filled_for) && tracker->map)
            site->server->map.judged_boot = boot;
    }
}

void refill_stop(struct tracker *tracker)
{
    for (size_t i = 0; tracker->refill && i < tracker->refill->count; i++)
        walk_stop(&tracker->refill->walks[i]);
    free(tracker->refill);
    tracker->refill = NULL;
}

/* A reload that leaves the servers as they are gives each walk its pool anew. */
static void renew_pools(struct tracker *tracker)
{
    if (tracker->refill && tracker->refill->term != tracker->part->term)
        refill_stop(tracker);
    for (size_t i = 0; tracker->refill && i < tracker->refill->count; i++) {
        struct walk *walk = &tracker->refill->walks[i];
        walk->pool = layout_pool_named(current_view->layout, walk->pool->config->name);
        if (!walk->pool)
            refill_stop(tracker);
    }
}

void refill_review(struct tracker *tracker)
{
    renew_pools(tracker);
    FOR_EACH_SITE (tracker) {
        site->refill.is_replica = false;
        site->refill.filled_for = 0;
    }
    FOR_EACH_POOL (tracker, current_view->layout) {
        for (size_t i = 0; pool_is_replicated(pool) && i < pool->node_count; i++) {
            struct site *site = tracker_site(tracker, &pool->nodes[i].address);
            if (site && pool->nodes[i].weight > 0)
                site->refill.is_replica = true;
        }
    }
    for (size_t i = 0; tracker->map && i < tracker->map->fill_count; i++) {
        struct site *site = tracker_site(tracker, &tracker->map->fills[i].server);
        if (site)
            site->refill.filled_for = tracker->map->fills[i].boot;
    }
    FOR_EACH_SITE (tracker)
        publish(site);
}

void refill_note_new_replicas(const struct tracker *tracker, struct map *map)
{
    FOR_EACH_POOL (tracker, current_view->snapshot->wanted) {
        for (size_t i = 0; pool_is_replicated(pool) && i < pool->node_count; i++) {
            const struct site *site = tracker_site(tracker, &pool->nodes[i].address);
            uint32_t boot = site && pool->nodes[i].weight > 0 ? site->server->boot.id : 0;
            if (boot && !(map->stage == MAP_LEARNING &&
                          (site->refill.is_replica || site->refill.filled_for)))
                map_set_fill(map, (struct fill){site->server->address, boot});
        }
    }
}

bool refill_has_unnoted_boot(const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        if (site->refill.is_replica && site->server->boot.id && !site->refill.filled_for)
            return true;
    return false;
}

/* It differs once another server needs a refill, or one has restarted again. 0 if none does. */
static uint64_t purpose_of(const struct tracker *tracker)
{
    uint64_t purpose = 0;
    FOR_EACH_SITE (tracker) {
        uint32_t facts[] = {site->server->id, site->refill.boot, site->refill.filled_for};
        if (can_be_refilled(site))
            purpose = XXH3_64bits_withSeed(facts, sizeof facts, purpose);
    }
    return purpose;
}

bool refill_is_needed(const struct tracker *tracker)
{
    return purpose_of(tracker) != 0;
}

static enum relocation_need need_of(const struct walk *walk, const struct dumped_key *key)
{
    return relocation_need_for_refill(walk->pool, walk->server, key);
}

static bool is_source(const struct tracker *tracker, const struct pool *pool,
                      const struct node *source)
{
    for (const struct node *node = pool->nodes; node < pool->nodes + pool->node_count; node++) {
        const struct site *site =
            node->server->map.lacks_keys ? tracker_site(tracker, &node->address) : NULL;
        if (node != source && source->weight > 0 && site && can_be_refilled(site))
            return true;
    }
    return false;
}

static void start(struct tracker *tracker, uint64_t purpose)
{
    size_t most = 0;
    FOR_EACH_POOL (tracker, current_view->layout)
        most += pool->node_count;
    struct refill *refill = xcalloc(1, sizeof *refill + most * sizeof *refill->walks);
    refill->term = tracker->part->term;
    refill->purpose = purpose;
    refill->walked_at = clock_now();
    /* For that long, other proxies' writes may go on deleting at a server that has come back in. */
    uint64_t start_at = clock_now() + 2 * tracker->map->lease;
    FOR_EACH_POOL (tracker, current_view->layout) {
        for (size_t i = 0; pool_is_replicated(pool) && i < pool->node_count; i++) {
            if (!is_source(tracker, pool, &pool->nodes[i]) || is_too_old(pool->nodes[i].server))
                continue;
            refill->walks[refill->count] = (struct walk){.pool = pool,
                                                         .server = pool->nodes[i].server,
                                                         .need = need_of,
                                                         .server_count = 1,
                                                         .resume_at = start_at};
            walk_start(&refill->walks[refill->count++]);
        }
    }
    tracker->refill = refill;
}

/* Some of the keys that a replica has lost may be on previous owners, which no refill lists. */
static bool awaits_sweep(const struct tracker *tracker)
{
    FOR_EACH_POOL (tracker, current_view->layout) {
        const struct handover *handover = &current_view->snapshot->handovers[pool->index];
        if (pool_is_replicated(pool) && pool->config->sweep && handover_needs_servers(handover) &&
            handover->progress->sweep != SWEEP_DONE)
            return true;
    }
    return false;
}

/* Returns whether the refill is done. */
static bool note_progress(struct tracker *tracker)
{
    struct refill *refill = tracker->refill;
    double shares = 0;
    bool is_done = !awaits_sweep(tracker);
    if (!is_done)
        refill->walked_at = clock_now();
    for (const struct walk *walk = refill->walks; walk < refill->walks + refill->count; walk++) {
        shares += walk->share;
        if (!walk->is_done)
            refill->walked_at = clock_now();
        is_done &= walk->is_done && !walk->has_refused_items;
        if (walk->has_refused_items)
            tracker_wait_for(tracker, false, walk->server->address.text,
                             "has items that the server being refilled refuses: restart that one "
                             "with room for them, and as large an item size (-I)");
        if (walk->refusal[0])
            tracker_wait_for(tracker, false, walk->server->address.text,
                             "has keys for a refill, but %s", walk->refusal);
    }
    double share = shares / (double)MAX(refill->count, 1);
    tracker->roll->notes.refilled_percent = MIN((unsigned)(100 * share), 99);
    return is_done;
}

/* Returns whether the servers that could be refilled have been. */
static bool lead(struct tracker *tracker)
{
    enum map_stage stage = tracker->map->stage;
    bool may_refill = tracker->roll->leads && stage != MAP_LEARNING && stage != MAP_SWITCHING;
    uint64_t purpose = may_refill ? purpose_of(tracker) : 0;
    if (tracker->refill && (tracker->refill->purpose != purpose ||
                            clock_now() >= tracker->refill->walked_at + RETRY_DELAY))
        refill_stop(tracker);
    if (!tracker->refill && purpose)
        start(tracker, purpose);
    if (!tracker->refill && (tracker->roll->leads || !tracker->roll->has_leader))
        tracker->roll->notes.refilled_percent = 0;
    return tracker->refill && note_progress(tracker);
}

/* What the map is to say of the server, or 0 for nothing. */
static uint32_t fill_wanted(const struct site *site, bool is_refilled)
{
    const struct site_refill *refill = &site->refill;
    const struct outage *outage = map_outage(tracker_next(site->tracker), &site->server->address);
    enum map_stage stage = site->tracker->map->stage;
    /* The sweep has to know whether a former replica is whole. */
    if (!refill->is_replica &&
        (!refill->filled_for || stage == MAP_DELETING || stage == MAP_STABLE))
        return 0;
    if (outage) /* no boot is even */
        return outage->id << 1 | 2;
    if (!refill->filled_for || (is_refilled && can_be_refilled(site)))
        return refill->boot;
    return refill->filled_for;
}

static void post_fills(struct tracker *tracker, bool is_refilled)
{
    struct map *draft = tracker_edit(tracker);
    draft->fills = xreallocarray(draft->fills, tracker->site_count, sizeof *draft->fills);
    draft->fill_count = 0;
    FOR_EACH_SITE (tracker)
        if (fill_wanted(site, is_refilled))
            draft->fills[draft->fill_count++] =
                (struct fill){site->server->address, fill_wanted(site, is_refilled)};
}

void refill_advance(struct tracker *tracker)
{
    if (!tracker_view_is_current(tracker))
        return;
    bool is_refilled = lead(tracker);
    bool differs = false;
    FOR_EACH_SITE (tracker) {
        differs |= fill_wanted(site, is_refilled) != site->refill.filled_for;
        publish(site);
    }
    if (differs)
        post_fills(tracker, is_refilled);
    if (tracker_next(tracker)->stage == MAP_LEARNING && tracker->map->stage != MAP_LEARNING)
        refill_note_new_replicas(tracker, tracker_edit(tracker));
}
