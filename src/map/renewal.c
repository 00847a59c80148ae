#include "map/renewal.h"

#include <sys/param.h>

#include "base/log.h"
#include "map/addresses.h"
#include "map/misplaced.h"
#include "map/outages.h"
#include "map/relay.h"

void renewal_revoke(struct tracker *tracker)
{
    struct lease *lease = &tracker->domain->lease;
    lease->until[0] = lease->until[1] = tracker->lease_until = 0;
}

/* Whether a flush has failed, or a write that found the records full, and no other proxy knows. */
static bool has_unrecorded_failure(const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker) {
        const struct ledger *ledger = site->server->ledger;
        if (ledger_has_untold_loss(ledger) && (ledger->losses.has_flush || missed_half_full()))
            return true;
    }
    return false;
}

/* Only the janitor writes the domain's map, so it may read that without the mutex. */
void renewal_announce(struct tracker *tracker)
{
    struct domain *domain = tracker->domain;
    struct map *former = domain->map;
    if (former && former->id == tracker->map->id)
        return;
    /* Without a lease, nothing says which steps have come between. */
    bool is_amendment =
        former && former->lineage == tracker->map->lineage && former->step == tracker->map->step;
    if (!former || !(tracker_has_lease(tracker) || is_amendment) ||
        !map_routes_alike(former, tracker->map)) {
        domain->lease.term = ++tracker->term;
        tracker->term_began = clock_now();
        domain->lease.until[tracker->term % 2] = 0;
        bool may_have_missed_stages =
            !tracker_has_lease(tracker) && !(former && map_routes_alike(former, tracker->map));
        if (may_have_missed_stages && has_unrecorded_failure(tracker))
            domain->lease.has_unplaced_loss = true;
        if (may_have_missed_stages || tracker->map->stage == MAP_LEARNING)
            relay_unplace_unlisted(tracker);
    }
    struct map *copy = map_copy(tracker->map);
    pthread_mutex_lock(&domain->mutex);
    domain->map = copy;
    domain->term = tracker->term;
    pthread_mutex_unlock(&domain->mutex);
    map_free(former);
    domains_notify();
}

void renewal_grant(struct tracker *tracker, uint64_t flush_due)
{
    struct lease *lease = &tracker->domain->lease;
    renewal_announce(tracker);
    addresses_apply(tracker);
    tracker->lease_until = tracker->round_began + tracker->map->lease;
    /* A proxy that starts must first know of the writes that others, or it itself, have failed. */
    if (!tracker->is_established && !relay_has_read_all(tracker)) {
        tracker_hurry(tracker, clock_now() + MILLISECOND);
        return;
    }
    /* Once clients have written, the keys no longer tell what placed them before. */
    FOR_EACH_POOL (tracker, current_view->snapshot->wanted)
        if (!tracker->is_established && !tracker->map->is_written)
            misplaced_check(pool);
    tracker->is_established = true;
    tracker->served = tracker->map->id;
    outages_apply(tracker);
    if (lease->has_unplaced_loss) {
        log_warning("servers that this proxy did not know of may have missed writes, so all are "
                    "cleaned of all keys");
        lease->has_unplaced_loss = false;
        FOR_EACH_SITE (tracker)
            if (site->is_in_map)
                ledger_lose_track(site->server->ledger);
    }
    if (tracker->map->is_written)
        lease->is_written = true;
    lease->until[tracker->term % 2] = MIN(tracker->lease_until, flush_due);
}

void renewal_inherit(struct tracker *tracker)
{
    uint64_t until = tracker->domain->inherited_lease;
    if (clock_now() >= until || !tracker->has_all_sites)
        return;
    /* Only a round can confirm a name that has another address here than in the map. */
    FOR_EACH_SITE (tracker)
        if (site->is_in_map && !server_is_confirmed(site->server))
            return;
    uint64_t lease = tracker->map->lease;
    tracker->round_began = until - lease;
    renewal_grant(tracker, until);
    /* The clients have been waiting, so they go before the round's new connections. */
    tracker->next_round = MIN(clock_now() + lease / 16, until - lease / 2);
}
