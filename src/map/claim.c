#include "map/claim.h"

#include <sodium.h>
#include <sys/param.h>

/*
 * In quarters of a lease: how long a claim may wait for its step before its proxy counts as gone.
 */
enum { PATIENCE = 12, URGENT_PATIENCE = 5, OWN_PATIENCE = 2 };

void claim_defer(struct claim *claim, const struct tracker *tracker)
{
    uint32_t half = (uint32_t)(tracker->map->lease / 2);
    claim->quiet_until = clock_now() + half / 2 + randombytes_uniform(half);
}

static bool is_ours(const struct claim *claim, const struct site *site)
{
    return claim->number && site->claim.number == claim->number;
}

void claim_review(struct claim *claim, struct tracker *tracker, const struct seen_maps *seen_maps)
{
    bool has_stood_on_one = false;
    bool has_stood = true;
    FOR_EACH_SITE (tracker) {
        if (!claim->number || !site_counts(site))
            continue;
        uint64_t stands_at = site->since + tracker->map->longest_lease;
        if (is_ours(claim, site) && tracker->round_began >= stands_at) {
            has_stood_on_one = true;
        } else if (!is_ours(claim, site) && seen_maps_claim_on(seen_maps, site) >= claim->number) {
            claim->number = 0;
            claim_defer(claim, tracker);
            tracker_hurry(tracker, 0);
        } else if (!site_loses_map(site)) {
            has_stood = false;
            tracker_hurry(tracker, stands_at);
        }
    }
    tracker->may_step = claim->number && has_stood_on_one && has_stood;
}

/*
 * When the other proxies' claims may be outbid, or 0 if there is none. A claim with this proxy's
 * last number was probably its own, and has been put back after a flush. But it may be a rival's,
 * whose step was flushed. That proxy needs the time to put its step back.
 */
static uint64_t find_pending(const struct claim *claim, const struct tracker *tracker,
                             const struct seen_maps *seen_maps, unsigned patience)
{
    uint64_t until = 0;
    FOR_EACH_SITE (tracker) {
        uint64_t number = site_counts(site) ? seen_maps_claim_on(seen_maps, site) : 0;
        unsigned quarters = number == claim->latest ? OWN_PATIENCE : patience;
        if (number > tracker->map->step && !site->refuses_map && !is_ours(claim, site))
            until = MAX(until, site->since + quarters * tracker->map->longest_lease / 4);
    }
    return until;
}

/* This proxy's own counts if it has replaced such a one, which a withdrawal would bring back. */
bool claim_is_pending(const struct claim *claim, const struct tracker *tracker,
                      const struct seen_maps *seen_maps)
{
    FOR_EACH_SITE (tracker)
        if (site_counts(site) && is_ours(claim, site) && site->claim.replaced > tracker->map->step)
            return true;
    return find_pending(claim, tracker, seen_maps, PATIENCE) != 0;
}

/*
 * Above every claim, also on a server that the step may bring into the map. It is 0 while no server
 * shows the map, since one that is put back may have a claim whose step has been flushed.
 */
static uint64_t next_number(const struct tracker *tracker, const struct seen_maps *seen_maps)
{
    uint64_t highest = 0;
    FOR_EACH_SITE (tracker)
        if (site->has_answered)
            highest = MAX(highest, seen_maps_claim_on(seen_maps, site));
    return highest ? MAX(highest, MAX(tracker->claim, tracker->map->step)) + 1 : 0;
}

void claim_pursue(struct claim *claim, struct tracker *tracker, const struct seen_maps *seen_maps,
                  bool is_urgent, int32_t lifetime)
{
    uint64_t outbid_at =
        find_pending(claim, tracker, seen_maps, is_urgent ? URGENT_PATIENCE : PATIENCE);
    uint64_t allowed_at = MAX(claim->quiet_until, outbid_at);
    if (!claim->number && clock_now() < allowed_at) {
        tracker_hurry(tracker, allowed_at);
        return;
    }
    if (!claim->number)
        claim->number = next_number(tracker, seen_maps);
    if (!claim->number)
        return;
    claim->latest = claim->number;
    FOR_EACH_SITE (tracker)
        if (site_counts(site) && !is_ours(claim, site))
            seen_maps_raise_claim(seen_maps, site, claim->number, lifetime);
}
