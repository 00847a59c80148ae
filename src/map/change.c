#include "map/change.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "map/addresses.h"
#include "map/cleaning.h"
#include "map/outages.h"
#include "map/roll.h"
#include "placement/gains.h"

/* The placement that the map ends up with. */
static const struct map_placement *goal_of(const struct map *map)
{
    return map->stage == MAP_LEARNING ? &map->others[0] : &map->current;
}

static bool has_other_answer(const struct tracker *tracker)
{
    return goal_of(tracker->map)->id != tracker->wanted_id;
}

void change_release_view(struct tracker *tracker)
{
    if (tracker->change.view)
        view_release(tracker->change.view);
    tracker->change.view = NULL;
}

void change_note_map(struct tracker *tracker)
{
    change_release_view(tracker);
    const struct map *map = tracker->map;
    bool differs = goal_of(map)->file_id + map->lease != tracker->file_id;
    tracker->status.file_differs = differs;
    tracker->was_wanted_reached |= !differs && !has_other_answer(tracker);
}

static bool has_dead_unwanted_server(const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        if (!site->is_wanted && site->server->down && !site->server->map.reached_by_others &&
            snapshot_has_node(current_view->snapshot, site->server))
            return true;
    return false;
}

/*
 * Proxies may get different answers to `discover`, so each answer changes the map only once, unless
 * another's has left a dead server there.
 */
bool change_is_wanted(const struct tracker *tracker)
{
    return tracker->status.file_differs ||
           (has_other_answer(tracker) &&
            (!tracker->was_wanted_reached || has_dead_unwanted_server(tracker)));
}

static bool is_forced(const struct tracker *tracker)
{
    return tracker->wanted.is_forced && !tracker->was_wanted_reached;
}

/* A proxy's latest line counts. */
static bool nobody_differs(const struct tracker *tracker)
{
    const struct roll *roll = tracker->roll;
    for (size_t i = 0; i < roll->present.count; i++)
        if (roll->present.list[i].file_id != tracker->file_id)
            return false;
    for (size_t i = 0; i < roll->complete.count; i++)
        if (roll->complete.list[i].file_id != tracker->file_id &&
            (roll->complete.is_cut_short ||
             !roll_entries_find(&roll->present, roll->complete.list[i].id)))
            return false;
    return true;
}

static void note_gains(struct tracker *tracker, uint64_t purpose)
{
    if (tracker->change.gains_purpose == purpose)
        return;
    tracker->change.gains_purpose = purpose;
    const struct snapshot *snapshot = current_view->snapshot;
    FOR_EACH_SITE (tracker)
        site->gains_keys = false;
    FOR_EACH_POOL (tracker, snapshot->wanted) {
        bool *gains = xcalloc(pool->node_count + 1, sizeof *gains);
        routing_find_gains(snapshot_routing(snapshot), snapshot->wanted, pool, gains);
        for (size_t i = 0; i < pool->node_count; i++)
            FOR_EACH_SITE (tracker)
                site->gains_keys |= gains[i] && site->server == pool->nodes[i].server;
        free(gains);
    }
}

/* In a pool that nobody has written to, the first file may have had the wrong hash. */
static bool needs_cleaning(const struct tracker *tracker, const struct site *site)
{
    return site->gains_keys && (tracker->domain->lease.is_written || site->has_foreign_items);
}

/*
 * The pool of this domain that would hand over from the server while another pool fills it, if a
 * port could then read the other's items; else NULL. A reload is refused for that, but a start
 * cannot be.
 */
static const char *find_giver(const struct tracker *tracker, const struct site *site)
{
    const struct snapshot *snapshot = current_view->snapshot;
    const struct config *file = snapshot->wanted->config;
    const char *taker = NULL;
    FOR_EACH_POOL (tracker, snapshot->wanted)
        if (pool_has_server(pool, site->server))
            taker = pool->config->name;
    FOR_EACH_POOL (tracker, snapshot->layout) {
        const char *name = pool->config->name;
        const struct pool *next = layout_pool_named(snapshot->wanted, name);
        if (taker && next && pool_has_server(pool, site->server) &&
            !pool_has_server(next, site->server) &&
            (config_has_port(file, name) || config_has_port(file, taker)))
            return name;
    }
    return NULL;
}

static bool prepare(struct tracker *tracker, const struct seen_maps *seen_maps, struct site *site)
{
    const char *address = site->server->address.text;
    bool is_new = site->is_wanted && !site->is_voter && !site->server->down;
    /* What the servers gain depends on which of them are aliases. */
    if ((is_new && !site->since) ||
        (site->server->ledger->map.has_unconfirmed_name && site_counts(site)))
        return false;
    if (is_new &&
        (site->has_answered ? !seen_maps_free_site(seen_maps, site) : site->foreign_lease != 0)) {
        tracker_wait_for(
            tracker, false, address,
            "has another pool's map: take it out of that pool first, or stop that pool's proxies");
        return false;
    }
    const char *giver = site->gains_keys ? find_giver(tracker, site) : NULL;
    if (giver) {
        tracker_wait_for(tracker, false, address,
                         "is still pool %.60s's, and a port could read the other's items: take it "
                         "out first, and add it once that change has ended",
                         giver);
        return false;
    }
    /* The writes of its new keys would wait until it is back in. */
    bool gets_keys = site->gains_keys ||
                     (site->is_wanted && !snapshot_has_node(current_view->snapshot, site->server));
    if (gets_keys && !site->server->down && !is_forced(tracker) &&
        map_outage(tracker->map, &site->server->address)) {
        if (!server_is_up(site->server))
            tracker_wait_for(tracker, false, address,
                             "must be back in before it gets keys: mend it, take it out of the "
                             "file, or POST /reload?force=yes");
        return false;
    }
    if (!needs_cleaning(tracker, site))
        return true;
    if (!site->server->down)
        return cleaning_advance(&site->gains_cleaning, site, CLEAN_GAINS,
                                tracker->change.gains_purpose);
    if (!is_forced(tracker))
        tracker_wait_for(tracker, false, address,
                         "is down, and must be cleaned before it gets keys: bring it up, take it "
                         "out of the file, or POST /reload?force=yes");
    return is_forced(tracker);
}

/* A new address gains no keys from its alias, and that one's outage ends when it leaves the map. */
static void inherit_outage(struct tracker *tracker, const struct site *heir)
{
    const struct ledger *ledger = heir->server->ledger;
    const struct outage *outage = outages_find(tracker, ledger);
    if (!outage && !ledger->map.has_unconfirmed_name)
        return;
    struct outage *inherited = map_take_out(tracker_edit(tracker), &heir->server->address);
    outage_add_debtor(inherited, MAP_ANYBODY);
    inherited->missed_flush = outage && outage->missed_flush;
}

static void begin(struct tracker *tracker)
{
    /*
     * Or a reload before the next clean round would forget that a file has named the new servers.
     */
    tracker->change.view = view_acquire();
    struct map *draft = tracker_edit(tracker);
    map_begin_change(draft, tracker->wanted.pools);
    draft->lease = tracker->wanted.lease;
    addresses_note_new(tracker, draft);
    FOR_EACH_SITE (tracker) {
        if (needs_cleaning(tracker, site) && site->server->down)
            outage_add_debtor(map_take_out(draft, &site->server->address), MAP_ANYBODY);
        if (site->is_wanted && !site->is_in_map)
            inherit_outage(tracker, site);
        site->has_foreign_items &= site->is_in_map;
    }
}

/* A proxy that starts while `discover` fails must not take away what others have found. */
static bool awaits_discovery(const struct pool *wanted)
{
    const struct discover *discover = wanted->config->discover;
    const struct pool *now =
        layout_pool_named(current_view->snapshot->layout, wanted->config->name);
    return discover &&
           (!wanted->ring ||
            (pool_count_discovered(wanted) == 0 && now && pool_count_discovered(now) > 0 &&
             strcmp(now->config->discover->text, discover->text) == 0));
}

static bool has_servers(struct tracker *tracker)
{
    FOR_EACH_POOL (tracker, current_view->snapshot->wanted) {
        if (awaits_discovery(pool)) {
            tracker_wait_for(tracker, false, pool->config->discover->text, "has no address yet");
            return false;
        }
    }
    return true;
}

static bool has_room(const struct tracker *tracker)
{
    const struct map *map = tracker->map;
    for (size_t i = 0; i < map->other_count; i++)
        if (map->others[i].id == tracker->wanted_id)
            return true;
    return map->other_count < MAP_OTHERS_MAX;
}

static bool is_agreed(const struct tracker *tracker)
{
    return is_forced(tracker) || (tracker->roll->complete.count > 0 && nobody_differs(tracker));
}

bool change_is_near(const struct tracker *tracker)
{
    return change_is_wanted(tracker) && nobody_differs(tracker) && tracker->status.waits.count == 0;
}

bool change_needs_room(const struct tracker *tracker)
{
    FOR_EACH_POOL (tracker, current_view->snapshot->wanted)
        if (awaits_discovery(pool))
            return false;
    return change_is_wanted(tracker) && has_other_answer(tracker) && !has_room(tracker) &&
           is_agreed(tracker);
}

/*
 * The claim stands while the roll does, and the first cleanings. It holds amendments up meanwhile.
 */
static void claim_early(struct tracker *tracker)
{
    if (!tracker->change.eager_until)
        tracker->change.eager_until = clock_now() + 2 * tracker->map->lease;
    if (clock_now() < tracker->change.eager_until && tracker->status.waits.count == 0)
        tracker_may_step(tracker);
}

static void clean_and_begin(struct tracker *tracker, const struct seen_maps *seen_maps)
{
    /* What a server gains depends on both. */
    note_gains(tracker, tracker->wanted.count << 32 | tracker->term);
    bool is_ready = true;
    FOR_EACH_SITE (tracker)
        is_ready &= prepare(tracker, seen_maps, site);
    tracker->status.is_cleaning = !is_ready;
    if (is_ready && tracker_may_step(tracker))
        begin(tracker);
}

static void go_ahead(struct tracker *tracker, const struct seen_maps *seen_maps)
{
    if (has_other_answer(tracker) && !tracker->part->lacks_secret)
        clean_and_begin(tracker, seen_maps);
    else if (!tracker_may_step(tracker))
        return;
    else if (!has_other_answer(tracker))
        tracker_edit(tracker)->lease = tracker->wanted.lease;
    else
        map_replace_placement(tracker_edit(tracker), tracker->wanted.pools);
}

void change_advance(struct tracker *tracker, const struct seen_maps *seen_maps)
{
    const struct map *map = tracker->map;
    if (!(is_forced(tracker) || nobody_differs(tracker)) || !tracker_view_is_current(tracker) ||
        tracker->wanted.count != tracker->part->wanted_count ||
        (map->stage != MAP_STABLE && map->stage != MAP_MOVING) || !has_servers(tracker) ||
        (change_needs_room(tracker) && !tracker->part->lacks_secret)) {
        tracker->change.eager_until = 0;
        return;
    }
    if (is_agreed(tracker))
        go_ahead(tracker, seen_maps);
    claim_early(tracker);
}
