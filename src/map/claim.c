#include "map/claim.h"

#include <sodium.h>
#include <sys/param.h>

/* In quarters of a lease: how long a claim may wait for its step before its proxy counts as gone.
 */
enum { PATIENCE = 12, URGENT_PATIENCE = 5 };

void claim_defer(struct claim *claim, const struct follower *follower)
{
    uint32_t half = (uint32_t)(follower->map->lease / 2);
    claim->quiet_until = clock_now() + half / 2 + randombytes_uniform(half);
}

static bool is_ours(const struct claim *claim, const struct site *site)
{
    return claim->number && site->claim.number == claim->number;
}

void claim_review(struct claim *claim, struct follower *follower, const struct sightings *sightings)
{
    bool has_witness = false;
    bool has_stood = true;
    FOR_EACH_SITE (follower) {
        if (!claim->number || !site_counts(site))
            continue;
        uint64_t stands_at = site->since + follower->map->longest_lease;
        if (is_ours(claim, site) && follower->round_began >= stands_at) {
            has_witness = true;
        } else if (!is_ours(claim, site) && sightings_claim_on(sightings, site) >= claim->number) {
            claim->number = 0;
            claim_defer(claim, follower);
            follower_hurry(follower, 0);
        } else if (!site_is_forgetful(site)) {
            has_stood = false;
            follower_hurry(follower, stands_at);
        }
    }
    follower->may_step = claim->number && has_witness && has_stood;
}

/* When the last such claim was first seen, or 0. One put back after a flush counts as old. */
static uint64_t find_pending(const struct claim *claim, const struct follower *follower,
                             const struct sightings *sightings)
{
    uint64_t since = 0;
    FOR_EACH_SITE (follower) {
        uint64_t number = site_counts(site) ? sightings_claim_on(sightings, site) : 0;
        if (number > follower->map->step && !site->is_mute && !is_ours(claim, site))
            since = MAX(since, number == claim->latest ? 1 : site->since);
    }
    return since;
}

/* This proxy's own counts if it has replaced such a one, which a withdrawal would bring back. */
bool claim_is_pending(const struct claim *claim, const struct follower *follower,
                      const struct sightings *sightings)
{
    FOR_EACH_SITE (follower)
        if (site_counts(site) && is_ours(claim, site) && site->claim.replaced > follower->map->step)
            return true;
    return find_pending(claim, follower, sightings) != 0;
}

void claim_pursue(struct claim *claim, struct follower *follower, const struct sightings *sightings,
                  bool is_urgent, int32_t lifetime)
{
    uint64_t since = find_pending(claim, follower, sightings);
    uint64_t patience = (is_urgent ? URGENT_PATIENCE : PATIENCE) * follower->map->longest_lease / 4;
    uint64_t allowed_at = MAX(claim->quiet_until, since > 1 ? since + patience : 0);
    if (!claim->number && clock_now() < allowed_at) {
        follower_hurry(follower, allowed_at);
        return;
    }
    if (!claim->number)
        claim->number = claim->latest = MAX(follower->claim, follower->map->step) + 1;
    FOR_EACH_SITE (follower)
        if (site_counts(site) && !is_ours(claim, site))
            sightings_raise_claim(sightings, site, claim->number, lifetime);
}
