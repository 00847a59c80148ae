#include "map/conclusion.h"

#include <stdio.h>
#include <sys/param.h>

#include "base/log.h"
#include "map/addresses.h"
#include "map/cleaning.h"
#include "map/naming.h"
#include "map/outages.h"
#include "map/refill.h"
#include "map/relay.h"
#include "map/renewal.h"
#include "map/status.h"

enum {
    GAPS_PER_LEASE = 8,     /* between a step and the next claim, so that amendments get in */
    RETRIES_PER_LEASE = 16, /* rounds, while there is no lease */
};

/* Each side has missed the other's writes, wherever they differed on a key's servers. */
static void reconcile(const struct tracker *tracker, const struct map *map)
{
    const struct map *ours = tracker->map;
    if (!tracker->is_established || !ours->is_written ||
        (map_routes_alike(ours, map) && ours->outage_count + map->outage_count == 0 &&
         json_equal(ours->addresses, map->addresses)))
        return;
    log_warning("two maps of one pool have grown apart");
    tracker->domain->lease.has_unplaced_loss = true;
}

static void forget_parent(struct conclusion *conclusion)
{
    map_free(conclusion->parent);
    conclusion->parent = NULL;
}

/* Takes over `map`. */
static void adopt(struct conclusion *conclusion, struct tracker *tracker, struct map *map)
{
    struct map *former = tracker->map;
    if (former && former->lineage != map->lineage) {
        reconcile(tracker, map);
        renewal_revoke(tracker);
        tracker->is_established = false;
        tracker->claim = 0;
    }
    tracker->map = map;
    tracker_forget_packed(tracker);
    seen_maps_keep(&conclusion->seen_maps, former);
    conclusion->claim.number = 0;
    conclusion->drafted_for = 0;
    forget_parent(conclusion);
    FOR_EACH_SITE (tracker)
        site->evictions = 0;
    tracker_mark_sites_in_map(tracker);
    refill_review(tracker);
}

/* Makes the draft this proxy's map, which the next round puts on the servers. */
static void post_draft(struct conclusion *conclusion, struct tracker *tracker)
{
    struct map *parent = map_share(tracker->map);
    struct map *map = tracker->draft;
    tracker->draft = NULL;
    map_number(map, tracker->may_step ? conclusion->claim.number : 0);
    if (tracker->may_step) {
        map->longest_lease = MAX(map->lease, parent->lease);
        conclusion->claim.quiet_until = clock_now() + parent->lease / GAPS_PER_LEASE;
    }
    adopt(conclusion, tracker, map);
    conclusion->parent = parent;
    tracker_hurry(tracker, 0);
}

/* Posts the edits of this round, or makes the claim that they have to wait for. */
static void post(struct conclusion *conclusion, struct tracker *tracker, bool is_blocked)
{
    tracker->is_held_up =
        tracker->draft && !tracker->may_step &&
        (is_blocked || claim_is_pending(&conclusion->claim, tracker, &conclusion->seen_maps));
    if (tracker->is_held_up) {
        tracker_hurry(tracker, clock_now() + tracker->map->lease / GAPS_PER_LEASE / 2);
        map_free(tracker->draft);
        tracker->draft = NULL;
    }
    /* Only a step gets past a claim whose proxy has gone, even if it changes nothing. */
    if (tracker->draft)
        post_draft(conclusion, tracker);
    else if (tracker->wants_step || tracker->is_held_up)
        claim_pursue(&conclusion->claim, tracker, &conclusion->seen_maps, tracker->is_held_up,
                     flushing_lifetime(&conclusion->flushing, tracker->map));
    else
        conclusion->claim.number = 0;
}

/* How well the map fits a domain's file. A pool's name counts for more than any servers. */
static size_t fit_of(const struct tracker *tracker, const struct map *map)
{
    json_t *addresses = map_addresses(map);
    size_t fit = 0;
    FOR_EACH_SITE (tracker)
        fit += site->is_wanted && json_object_get(addresses, site->server->address.text);
    json_decref(addresses);
    for (size_t i = 0; i < json_array_size(tracker->wanted.pools); i++)
        if (naming_has_pool(map->current.pools,
                            naming_name(json_array_get(tracker->wanted.pools, i))))
            return fit + UINT32_MAX;
    return fit;
}

/* A server that passes between two domains of this proxy shows the first one's map to both. */
static bool fits_best(const struct tracker *tracker, const struct map *map)
{
    size_t fit = fit_of(tracker, map);
    for (size_t i = 0; i < current_view->snapshot->part_count; i++) {
        const struct tracker *other = current_view->snapshot->parts[i].domain->tracker;
        if (other && other != tracker &&
            ((other->map && other->map->lineage == map->lineage) || fit_of(other, map) > fit))
            return false;
    }
    return true;
}

/*
 * A claim has got in first. To wait for its step with a map that nobody has would cost the lease.
 */
static void take_back_if_late(struct conclusion *conclusion, struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        if (conclusion->parent && site_shows(site, tracker->map))
            forget_parent(conclusion);
    if (conclusion->parent && seen_maps_keep_out(&conclusion->seen_maps, tracker)) {
        adopt(conclusion, tracker, map_share(conclusion->parent));
        seen_maps_prune(&conclusion->seen_maps, tracker);
    }
}

static void choose_map(struct conclusion *conclusion, struct tracker *tracker)
{
    const struct map *best = seen_maps_best(&conclusion->seen_maps, tracker, fits_best);
    FOR_EACH_SITE (tracker)
        if (conclusion->drafted_for && site_shows(site, tracker->map))
            conclusion->drafted_for = 0;
    if (best) {
        adopt(conclusion, tracker, map_share(best));
        claim_defer(&conclusion->claim, tracker);
    } else if (!tracker->map ||
               (conclusion->drafted_for && (conclusion->drafted_for != tracker->wanted.count ||
                                            refill_has_unnoted_boot(tracker)))) {
        struct map *first = map_new(tracker->wanted.pools, tracker->wanted.lease);
        addresses_note_new(tracker, first);
        refill_note_new_replicas(tracker, first);
        adopt(conclusion, tracker, first);
        conclusion->drafted_for = tracker->wanted.count;
    }
}

static void choose_voters(struct tracker *tracker)
{
    bool has_live_site = false;
    FOR_EACH_SITE (tracker)
        has_live_site |= site->is_in_map && !site->server->down &&
                         (site->server->map.is_trusted || !site->has_answered || site->shows);
    FOR_EACH_SITE (tracker)
        site->is_voter = site->is_in_map || (site->is_wanted && !has_live_site);
}

static void decide(struct conclusion *conclusion, struct tracker *tracker)
{
    enum map_stage stage = tracker->map->stage;
    bool waits = stage == MAP_DELETING && relay_needs_previous_owners(tracker);
    if (stage != MAP_STABLE && stage != MAP_MOVING && !waits && tracker_may_step(tracker))
        map_advance(tracker_edit(tracker));
    outages_take_steps(tracker);
    leader_advance(&conclusion->leader, tracker, &conclusion->seen_maps);
    outages_amend(tracker);
    addresses_amend(tracker);
    cleanings_drop_idle(tracker);
    relay_amend(tracker);
    flushing_advance(&conclusion->flushing, tracker);
    if (tracker->domain->lease.is_written && !tracker->map->is_written)
        tracker_edit(tracker)->is_written = true;
    tracker->status.has_news |= tracker->draft != NULL;
    post(conclusion, tracker, false);
}

static bool lacks_a_text(const struct conclusion *conclusion, const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        if (site->has_answered && seen_maps_lack(&conclusion->seen_maps, site))
            return true;
    return false;
}

void conclusion_draw(struct conclusion *conclusion, struct tracker *tracker)
{
    if (lacks_a_text(conclusion, tracker)) {
        tracker_hurry(tracker, 0);
        return;
    }
    memset(&tracker->status, 0, sizeof tracker->status);
    choose_voters(tracker);
    take_back_if_late(conclusion, tracker);
    choose_map(conclusion, tracker);
    choose_voters(tracker);
    flushing_due(&conclusion->flushing, tracker); /* before a store renews the item's lifetime */
    if (!tracker->has_all_sites) {                /* the next view has the others */
        renewal_announce(tracker);
        return;
    }
    enum verdict verdict =
        seen_maps_judge(&conclusion->seen_maps, tracker, conclusion->claim.number,
                        flushing_lifetime(&conclusion->flushing, tracker->map));
    tracker->wants_step = false;
    claim_review(&conclusion->claim, tracker, &conclusion->seen_maps);
    relay_tick(tracker);
    if (verdict == VERDICT_CLEAN ||
        (verdict == VERDICT_RENEWED && tracker_has_served_map(tracker))) {
        leader_note_map(&conclusion->leader, tracker);
        renewal_grant(tracker, flushing_due(&conclusion->flushing, tracker));
        conclusion->drafted_for = 0;
    }
    if (verdict == VERDICT_BLOCKED) {
        tracker_edit(tracker);
        post(conclusion, tracker, true);
    }
    if (tracker->status.refusal[0])
        renewal_revoke(tracker);
    bool decides =
        verdict == VERDICT_CLEAN && tracker->is_established && tracker_has_lease(tracker);
    if (decides)
        decide(conclusion, tracker);
    else if (!tracker_has_lease(tracker))
        tracker_hurry(tracker, clock_now() + tracker_lease(tracker) / RETRIES_PER_LEASE);
    status_publish(tracker, decides);
    seen_maps_prune(&conclusion->seen_maps, tracker);
}

void conclusion_destroy(struct conclusion *conclusion, const struct tracker *tracker)
{
    forget_parent(conclusion);
    flushing_stop(&conclusion->flushing);
    seen_maps_prune(&conclusion->seen_maps, tracker);
}
