#include "map/change.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "map/cleaning.h"
#include "map/roll.h"
#include "placement/gains.h"

/* The placement that the map ends up with. */
static const struct map_placement *goal_of(const struct map *map)
{
    return map->stage == MAP_LEARNING ? &map->others[0] : &map->current;
}

static bool has_other_answer(const struct follower *follower)
{
    return goal_of(follower->map)->id != follower->wish_id;
}

void change_note_map(struct follower *follower)
{
    const struct map *map = follower->map;
    bool differs = goal_of(map)->file_id + map->lease != follower->file_id;
    follower->status.file_differs = differs;
    follower->is_wish_spent |= !differs && !has_other_answer(follower);
}

/* Proxies may get different answers to `discover`, so each answer changes the map only once. */
bool change_is_wanted(const struct follower *follower)
{
    return follower->status.file_differs ||
           (has_other_answer(follower) && !follower->is_wish_spent);
}

static bool is_forced(const struct follower *follower)
{
    return follower->wish.is_forced && !follower->is_wish_spent;
}

/* A proxy's latest line counts. */
static bool nobody_differs(const struct follower *follower)
{
    const struct roll *roll = follower->roll;
    for (size_t i = 0; i < roll->present.count; i++)
        if (roll->present.list[i].file_id != follower->file_id)
            return false;
    for (size_t i = 0; i < roll->complete.count; i++)
        if (roll->complete.list[i].file_id != follower->file_id &&
            (roll->complete.is_cut_short ||
             !attendees_find(&roll->present, roll->complete.list[i].id)))
            return false;
    return true;
}

static void note_gains(struct follower *follower, uint64_t purpose)
{
    if (follower->change.gains_purpose == purpose)
        return;
    follower->change.gains_purpose = purpose;
    const struct snapshot *snapshot = current_view->snapshot;
    FOR_EACH_SITE (follower)
        site->gains_keys = false;
    FOR_EACH_POOL (follower, snapshot->wanted) {
        bool *gains = xcalloc(pool->member_count + 1, sizeof *gains);
        routing_find_gains(snapshot_routing(snapshot), snapshot->wanted, pool, gains);
        for (size_t i = 0; i < pool->member_count; i++)
            FOR_EACH_SITE (follower)
                site->gains_keys |= gains[i] && site->server == pool->members[i].server;
        free(gains);
    }
}

/* In a pool that nobody has written to, the first file may have had the wrong hash. */
static bool needs_cleaning(const struct follower *follower, const struct site *site)
{
    return site->gains_keys && (follower->domain->lease.is_written || site->has_foreign_items);
}

/*
 * The pool of this domain that would hand over from the server while another pool fills it, if a
 * port could then read the other's items; else NULL. A reload is refused for that, but a start
 * cannot be.
 */
static const char *find_giver(const struct follower *follower, const struct site *site)
{
    const struct snapshot *snapshot = current_view->snapshot;
    const struct config *file = snapshot->wanted->config;
    const char *taker = NULL;
    FOR_EACH_POOL (follower, snapshot->wanted)
        if (pool_has_server(pool, site->server))
            taker = pool->config->name;
    FOR_EACH_POOL (follower, snapshot->layout) {
        const char *name = pool->config->name;
        const struct pool *next = layout_pool_named(snapshot->wanted, name);
        if (taker && next && pool_has_server(pool, site->server) &&
            !pool_has_server(next, site->server) &&
            (config_has_port(file, name) || config_has_port(file, taker)))
            return name;
    }
    return NULL;
}

static bool prepare(struct follower *follower, const struct sightings *sightings, struct site *site)
{
    const char *address = site->server->address.text;
    bool is_new = site->is_wanted && !site->is_carrier && !site->server->down;
    if (is_new && !site->since)
        return false;
    if (is_new &&
        (site->has_answered ? !sightings_free_site(sightings, site) : site->foreign_lease != 0)) {
        follower_wait_for(follower, false, address,
                          "has another pool's map: take it out of that pool first");
        return false;
    }
    const char *giver = site->gains_keys ? find_giver(follower, site) : NULL;
    if (giver) {
        follower_wait_for(follower, false, address,
                          "is still pool %.60s's, and a port could read the other's items: take it "
                          "out first, and add it once that change has ended",
                          giver);
        return false;
    }
    if (!needs_cleaning(follower, site))
        return true;
    if (!site->server->down)
        return cleaning_tend(&site->gains_cleaning, site, CLEAN_GAINS,
                             follower->change.gains_purpose);
    if (!is_forced(follower))
        follower_wait_for(follower, false, address,
                          "is down, and must be cleaned before it gets keys: bring it up, take it "
                          "out of the file, or POST /reload?force=yes");
    return is_forced(follower);
}

static void begin(struct follower *follower)
{
    struct map *draft = follower_edit(follower);
    map_begin_change(draft, follower->wish.pools);
    draft->lease = follower->wish.lease;
    FOR_EACH_SITE (follower) {
        if (needs_cleaning(follower, site) && site->server->down)
            outage_add_debtor(map_take_out(draft, &site->server->address), MAP_ANYBODY);
        site->has_foreign_items &= site->is_member;
    }
}

static bool has_servers(struct follower *follower)
{
    FOR_EACH_POOL (follower, current_view->snapshot->wanted) {
        if (!pool->ring && pool->config->discover) {
            follower_wait_for(follower, false, pool->config->discover->text, "has no address yet");
            return false;
        }
    }
    return true;
}

static bool has_room(const struct follower *follower)
{
    const struct map *map = follower->map;
    for (size_t i = 0; i < map->other_count; i++)
        if (map->others[i].id == follower->wish_id)
            return true;
    return map->other_count < MAP_OTHERS_MAX;
}

/* The claim stands while the roll does, and the first cleanings. It holds amendments up meanwhile.
 */
static void claim_early(struct follower *follower)
{
    if (!follower->change.eager_until)
        follower->change.eager_until = clock_now() + 2 * follower->map->lease;
    if (clock_now() < follower->change.eager_until && follower->status.waits.count == 0)
        follower_may_step(follower);
}

static void clean_and_begin(struct follower *follower, const struct sightings *sightings)
{
    /* What a server gains depends on both. */
    note_gains(follower, follower->wish.count << 32 | follower->term);
    bool is_ready = true;
    FOR_EACH_SITE (follower)
        is_ready &= prepare(follower, sightings, site);
    follower->status.is_cleaning = !is_ready;
    if (is_ready && follower_may_step(follower))
        begin(follower);
}

static void go_ahead(struct follower *follower, const struct sightings *sightings)
{
    if (has_other_answer(follower) && !follower->part->lacks_secret && has_room(follower))
        clean_and_begin(follower, sightings);
    else if (!follower_may_step(follower))
        return;
    else if (!has_other_answer(follower))
        follower_edit(follower)->lease = follower->wish.lease;
    else if (follower->part->lacks_secret)
        map_replace_placement(follower_edit(follower), follower->wish.pools);
    else /* the hand-over has to end first */
        map_advance(follower_edit(follower));
}

void change_tend(struct follower *follower, const struct sightings *sightings)
{
    const struct map *map = follower->map;
    if (!(is_forced(follower) || nobody_differs(follower)) || !follower_view_is_current(follower) ||
        follower->wish.count != follower->part->wish ||
        (map->stage != MAP_STABLE && map->stage != MAP_MOVING) || !has_servers(follower)) {
        follower->change.eager_until = 0;
        return;
    }
    if (is_forced(follower) || follower->roll->complete.count > 0)
        go_ahead(follower, sightings);
    claim_early(follower);
}
