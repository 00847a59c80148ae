#include "map/rounds.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/log.h"
#include "map/change.h"
#include "map/claim.h"
#include "map/cleaning.h"
#include "map/flushing.h"
#include "map/leader.h"
#include "map/misplaced.h"
#include "map/naming.h"
#include "map/outages.h"
#include "map/refill.h"
#include "map/relay.h"
#include "map/roll.h"
#include "map/seen_maps.h"

enum {
    ROUNDS_PER_LEASE = 4,
    GAPS_PER_LEASE = 8,   /* between a step and the next claim, so that amendments get in */
    BURST = 16,           /* rounds that may follow each other at once */
    QUICK_PER_LEASE = 32, /* the pace after that, however much news there is */
};

#define CHANCE_DELAY (200 * MILLISECOND)

struct rounds {
    struct tracker tracker;
    struct seen_maps seen_maps;
    struct claim claim;
    struct flushing flushing;
    struct leader leader;
    struct event *timer;
    uint64_t round;   /* counts them */
    bool is_running;  /* a round */
    bool is_outdated; /* that round began with other sites */
    size_t awaited;
    uint64_t allowed_at;  /* paces them */
    uint64_t drafted_for; /* `wanted.count`, while no server has shown this first map */
    bool is_overdue;      /* the round was so at the last tick already */
    TAILQ_ENTRY(rounds) entry;
};

static _Thread_local TAILQ_HEAD(, rounds) all;

static struct rounds *rounds_of(const struct tracker *tracker)
{
    return CONTAINER_OF(tracker, struct rounds, tracker);
}

static uint64_t lease_of(const struct tracker *tracker)
{
    return tracker->map ? tracker->map->lease : tracker->wanted.lease;
}

static void end_leases(struct tracker *tracker)
{
    struct lease *lease = &tracker->domain->lease;
    lease->until[0] = lease->until[1] = tracker->lease_until = 0;
}

/* Whether some failed write has found the records full, and no other proxy knows. */
static bool has_untold_overflow(const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        if (ledger_has_untold_loss(site->server->ledger) && missed_half_full())
            return true;
    return false;
}

/* Has the main thread route by the map. Only the janitor writes the domain's, so it may read it. */
static void announce(struct tracker *tracker)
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
        if (!tracker_has_lease(tracker) && !(former && map_routes_alike(former, tracker->map))) {
            if (former && has_untold_overflow(tracker))
                domain->lease.has_unplaced_loss = true;
            relay_unplace_unlisted(tracker);
        }
    }
    struct map *copy = map_copy(tracker->map);
    pthread_mutex_lock(&domain->mutex);
    domain->map = copy;
    domain->term = tracker->term;
    pthread_mutex_unlock(&domain->mutex);
    map_free(former);
    domains_notify();
}

static void lose_track_of_all(const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        if (site->is_in_map)
            ledger_lose_track(site->server->ledger);
}

/* Each side has missed the other's writes, wherever they differed on a key's servers. */
static void reconcile(const struct tracker *tracker, const struct map *map)
{
    const struct map *ours = tracker->map;
    if (!tracker->is_established || !ours->is_written ||
        (map_routes_alike(ours, map) && ours->outage_count + map->outage_count == 0))
        return;
    log_warning("two maps of one pool have grown apart, so its servers are cleaned of all keys");
    lose_track_of_all(tracker);
}

/* Takes over `map`. */
static void adopt(struct rounds *rounds, struct map *map)
{
    struct tracker *tracker = &rounds->tracker;
    struct map *former = tracker->map;
    if (former && former->lineage != map->lineage) {
        reconcile(tracker, map);
        end_leases(tracker);
        tracker->is_established = false;
        tracker->claim = 0;
    }
    tracker->map = map;
    tracker_forget_packed(tracker);
    seen_maps_keep(&rounds->seen_maps, former);
    rounds->claim.number = 0;
    rounds->drafted_for = 0;
    FOR_EACH_SITE (tracker)
        site->evictions = 0;
    tracker_mark_sites_in_map(tracker);
    refill_review(tracker);
}

/* Posts the edits of this round, or makes the claim that they have to wait for. */
static void post(struct rounds *rounds, bool is_blocked)
{
    struct tracker *tracker = &rounds->tracker;
    bool is_held_up = is_blocked || claim_is_pending(&rounds->claim, tracker, &rounds->seen_maps);
    /* Only a step gets past a claim whose proxy has gone, even if it changes nothing. */
    bool needs_step = tracker->wants_step || (tracker->draft && is_held_up);
    if (tracker->may_step && tracker->draft) {
        struct map *step = tracker_edit(tracker);
        step->step = rounds->claim.number;
        step->longest_lease = MAX(step->lease, tracker->map->lease);
        rounds->claim.quiet_until = clock_now() + tracker->map->lease / GAPS_PER_LEASE;
    } else if (is_held_up || !tracker->draft) {
        bool is_urgent = tracker->draft != NULL;
        if (is_urgent)
            tracker_hurry(tracker, clock_now() + tracker->map->lease / GAPS_PER_LEASE / 2);
        map_free(tracker->draft);
        tracker->draft = NULL;
        if (needs_step)
            claim_pursue(&rounds->claim, tracker, &rounds->seen_maps, is_urgent,
                         flushing_lifetime(&rounds->flushing, tracker->map));
        else
            rounds->claim.number = 0;
        return;
    }
    struct map *map = tracker->draft;
    tracker->draft = NULL;
    map->epoch++;
    map->id = map_random_id();
    adopt(rounds, map);
    tracker_hurry(tracker, 0);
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
    const struct rounds *rounds;
    TAILQ_FOREACH (rounds, &all, entry) {
        const struct tracker *other = &rounds->tracker;
        if (other != tracker &&
            ((other->map && other->map->lineage == map->lineage) || fit_of(other, map) > fit))
            return false;
    }
    return true;
}

static void choose_map(struct rounds *rounds)
{
    struct tracker *tracker = &rounds->tracker;
    const struct map *best = seen_maps_best(&rounds->seen_maps, tracker, fits_best);
    if (best) {
        adopt(rounds, map_share(best));
        claim_defer(&rounds->claim, tracker);
    } else if (!tracker->map ||
               (rounds->drafted_for && rounds->drafted_for != tracker->wanted.count)) {
        adopt(rounds, map_new(tracker->wanted.pools, tracker->wanted.lease));
        rounds->drafted_for = tracker->wanted.count;
    }
    FOR_EACH_SITE (tracker)
        if (site_shows(site, tracker->map))
            rounds->drafted_for = 0;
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

static void renew(struct rounds *rounds)
{
    struct tracker *tracker = &rounds->tracker;
    struct lease *lease = &tracker->domain->lease;
    leader_note_map(&rounds->leader, tracker);
    announce(tracker);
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
    rounds->drafted_for = 0;
    outages_apply(tracker);
    if (lease->has_unplaced_loss) {
        log_warning("more writes have failed than can be recorded, and their servers are unknown, "
                    "so all are cleaned of all keys");
        lease->has_unplaced_loss = false;
        lose_track_of_all(tracker);
    }
    if (tracker->map->is_written)
        lease->is_written = true;
    lease->until[tracker->term % 2] =
        MIN(tracker->lease_until, flushing_due(&rounds->flushing, tracker));
}

static void decide(struct rounds *rounds)
{
    struct tracker *tracker = &rounds->tracker;
    enum map_stage stage = tracker->map->stage;
    bool waits = stage == MAP_DELETING && relay_needs_previous_owners(tracker);
    if (stage != MAP_STABLE && stage != MAP_MOVING && !waits && tracker_may_step(tracker))
        map_advance(tracker_edit(tracker));
    outages_take_steps(tracker);
    leader_advance(&rounds->leader, tracker, &rounds->seen_maps);
    outages_amend(tracker);
    cleanings_drop_idle(tracker);
    relay_amend(tracker);
    flushing_advance(&rounds->flushing, tracker);
    if (tracker->domain->lease.is_written && !tracker->map->is_written)
        tracker_edit(tracker)->is_written = true;
    tracker->status.has_news |= tracker->draft != NULL;
    post(rounds, false);
}

static void log_news(const struct domain_status *before, const struct domain_status *now)
{
    if (now->refusal[0] && strcmp(before->refusal, now->refusal) != 0)
        log_error("cannot serve: %s", now->refusal);
    for (size_t i = 0; i < MIN(now->waits.count, WAITS_MAX); i++) {
        const struct wait *wait = &now->waits.list[i];
        bool is_known = false;
        for (size_t j = 0; j < MIN(before->waits.count, WAITS_MAX); j++)
            is_known |= memcmp(wait, &before->waits.list[j], sizeof *wait) == 0;
        if (!is_known)
            log_warning("waiting for %s %s, which %s", wait->is_proxy ? "proxy" : "server",
                        wait->name, wait->reason);
    }
}

static bool say_the_same(const struct domain_status *a, const struct domain_status *b)
{
    return a->file_differs == b->file_differs && a->is_cleaning == b->is_cleaning &&
           a->has_news == b->has_news && strcmp(a->leader, b->leader) == 0 &&
           strcmp(a->silent_leader, b->silent_leader) == 0 &&
           strcmp(a->awaited_by, b->awaited_by) == 0 && strcmp(a->refusal, b->refusal) == 0 &&
           a->waits.count == b->waits.count &&
           memcmp(a->waits.list, b->waits.list, sizeof a->waits.list) == 0;
}

/* Only the janitor writes the domain's status, so it may read that without the mutex. */
static void publish_status(struct tracker *tracker, bool is_complete)
{
    struct domain *domain = tracker->domain;
    struct domain_status status = is_complete ? tracker->status : domain->status;
    memcpy(status.refusal, tracker->status.refusal, sizeof status.refusal);
    if (tracker->part->lacks_secret && tracker_view_is_current(tracker))
        snprintf(status.refusal, sizeof status.refusal,
                 "the map needs a hash_key that this proxy's file lacks");
    status.has_news |= !is_complete && tracker_has_lease(tracker);
    domain->lease.is_refused = status.refusal[0] != '\0';
    if (say_the_same(&status, &domain->status))
        return;
    log_news(&domain->status, &status);
    pthread_mutex_lock(&domain->mutex);
    domain->status = status;
    pthread_mutex_unlock(&domain->mutex);
    domains_notify();
}

static bool lacks_a_text(const struct rounds *rounds)
{
    FOR_EACH_SITE (&rounds->tracker)
        if (site->has_answered && seen_maps_lack(&rounds->seen_maps, site))
            return true;
    return false;
}

static void conclude(struct rounds *rounds)
{
    struct tracker *tracker = &rounds->tracker;
    if (lacks_a_text(rounds)) {
        tracker_hurry(tracker, 0);
        return;
    }
    memset(&tracker->status, 0, sizeof tracker->status);
    choose_voters(tracker);
    choose_map(rounds);
    choose_voters(tracker);
    flushing_due(&rounds->flushing, tracker); /* before a store renews the item's lifetime */
    if (!tracker->has_all_sites) {            /* the next view has the others */
        announce(tracker);
        return;
    }
    enum verdict verdict = seen_maps_judge(&rounds->seen_maps, tracker, rounds->claim.number,
                                           flushing_lifetime(&rounds->flushing, tracker->map));
    tracker->wants_step = false;
    claim_review(&rounds->claim, tracker, &rounds->seen_maps);
    relay_tick(tracker);
    if (verdict == VERDICT_CLEAN ||
        (verdict == VERDICT_RENEWED && tracker->served == tracker->map->id))
        renew(rounds);
    if (verdict == VERDICT_BLOCKED) {
        tracker_edit(tracker);
        post(rounds, true);
    }
    if (tracker->status.refusal[0])
        end_leases(tracker);
    bool decides =
        verdict == VERDICT_CLEAN && tracker->is_established && tracker_has_lease(tracker);
    if (decides)
        decide(rounds);
    else if (!tracker_has_lease(tracker))
        tracker_hurry(tracker, clock_now() + lease_of(tracker) / QUICK_PER_LEASE * 2);
    publish_status(tracker, decides);
    seen_maps_prune(&rounds->seen_maps, tracker);
}

static void schedule(struct rounds *rounds)
{
    struct tracker *tracker = &rounds->tracker;
    uint64_t quick = lease_of(tracker) / QUICK_PER_LEASE;
    uint64_t allowed_at = rounds->allowed_at - MIN(rounds->allowed_at, BURST * quick);
    uint64_t due = MAX(tracker->next_round, allowed_at);
    if (!rounds->is_running)
        loop_timer_start(rounds->timer, due - MIN(due, clock_now()));
}

static void end_round(struct rounds *rounds)
{
    rounds->is_running = false;
    if (rounds->is_outdated)
        tracker_hurry(&rounds->tracker, 0);
    else
        conclude(rounds);
    schedule(rounds);
}

/*
 * Two proxies have to hear from one server at least. So a slow one is left out sooner if most have
 * answered.
 */
static bool has_waited_enough(const struct tracker *tracker)
{
    size_t voters = 0;
    size_t answers = 0;
    uint64_t asked_at = 0;
    FOR_EACH_SITE (tracker) {
        bool counts = site->is_in_map || !tracker->map;
        voters += counts;
        answers += counts && site->has_answered;
        if (site->poll.is_pending && !site->server->down && site->server->failures == 0)
            asked_at = MAX(asked_at, site->poll.asked_at);
    }
    return clock_now() >=
           asked_at + lease_of(tracker) / (2 * answers > voters ? ROUNDS_PER_LEASE : 2);
}

static bool has_an_answer(const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        if (site->has_answered)
            return true;
    return false;
}

static void end_round_if_over(struct rounds *rounds)
{
    if (rounds->is_running && rounds->awaited == 0 && has_waited_enough(&rounds->tracker))
        end_round(rounds);
}

static void on_roll_read(void *context, const struct own_reply *reply)
{
    struct site *site = context;
    if (site_release(site))
        roll_note(site, reply);
}

static void on_map_read(void *context, const struct own_reply *reply)
{
    struct site *site = context;
    if (!site_release(site))
        return;
    struct rounds *rounds = rounds_of(site->tracker);
    site->poll.is_pending = false;
    site->poll.round_trips[0] = site->poll.round_trips[1];
    site->poll.round_trips[1] = clock_now() - site->poll.asked_at;
    if (reply->result != OWN_FAILED)
        seen_maps_note(&rounds->seen_maps, site, reply);
    if (rounds->is_running && site->poll.round == rounds->round) {
        site->has_answered = reply->result != OWN_FAILED;
        rounds->awaited--;
    } else if (rounds->is_running && rounds->awaited == 0) {
        rounds->is_outdated = true; /* it has waited for this one, which can now be asked again */
    }
    end_round_if_over(rounds);
}

static void ask_sites(struct rounds *rounds)
{
    struct tracker *tracker = &rounds->tracker;
    char map_key[OWN_KEY_SIZE];
    char roll_key[OWN_KEY_SIZE];
    tracker_key(map_key, "");
    tracker_key(roll_key, ROLL_SUFFIX);
    uint32_t fetched = 0;
    size_t rolls = 0;
    FOR_EACH_SITE (tracker) {
        bool has_failed = site->poll.round > 0 && !site->has_answered;
        site->has_answered = site->roll.has_answered = false;
        if (site->poll.is_pending || site->server->down || !site->server->endpoint_version ||
            !server_is_admitted(site->server))
            continue;
        /* The roll goes first, so that the map's answer ends the site's part in the round. */
        if (site->is_voter && !site->refuses_map && server_is_up(site->server) &&
            rolls < ROLL_SITES) {
            own_read(site->server, roll_key, true, on_roll_read, site_retain(site));
            rolls += !has_failed;
        }
        bool with_value = site->shows != fetched && seen_maps_lack(&rounds->seen_maps, site);
        fetched = with_value && !has_failed ? site->shows : fetched;
        own_read(site->server, map_key, with_value || site->claim.hash, on_map_read,
                 site_retain(site));
        site->poll.is_pending = true;
        site->poll.asked_at = clock_now();
        site->poll.round = rounds->round;
        rounds->awaited++;
    }
}

static void begin_round(struct rounds *rounds)
{
    struct tracker *tracker = &rounds->tracker;
    uint64_t interval = lease_of(tracker) / ROUNDS_PER_LEASE;
    rounds->round++;
    rounds->is_running = true;
    rounds->is_outdated = rounds->is_overdue = false;
    rounds->awaited = 0;
    rounds->allowed_at = MAX(rounds->allowed_at, clock_now()) + lease_of(tracker) / QUICK_PER_LEASE;
    tracker->round_began = clock_now();
    tracker->next_round = clock_now() + interval;
    flushing_note_round(&rounds->flushing, tracker);
    ask_sites(rounds);
    loop_timer_start(rounds->timer, lease_of(tracker) / QUICK_PER_LEASE);
    end_round_if_over(rounds);
}

static void on_timer(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct rounds *rounds = context;
    clock_refresh();
    const struct tracker *tracker = &rounds->tracker;
    if (!tracker->wanted.pools) /* it comes with the next view */
        return;
    /* A lease would let the waiting requests fail on those. rounds_tick() comes back to it. */
    FOR_EACH_SITE (tracker)
        if (site->server->admission == ADMISSION_SOON && !rounds->is_running &&
            !tracker_has_lease(tracker))
            return;
    if (!rounds->is_running) {
        begin_round(rounds);
    } else if (rounds->is_overdue) {
        end_round(rounds);
    } else {
        /* One more tick, in case it was this thread that stalled. */
        rounds->is_overdue =
            has_waited_enough(tracker) && (has_an_answer(tracker) || rounds->awaited == 0);
        loop_timer_start(rounds->timer, lease_of(tracker) / QUICK_PER_LEASE);
    }
}

static struct tracker *rounds_new(struct domain *domain)
{
    struct rounds *rounds = xcalloc(1, sizeof *rounds);
    struct tracker *tracker = &rounds->tracker;
    tracker->domain = domain;
    tracker->roll = xcalloc(1, sizeof *tracker->roll);
    pthread_mutex_lock(&domain->mutex);
    tracker->map = domain->map ? map_copy(domain->map) : NULL;
    tracker->term = domain->term;
    pthread_mutex_unlock(&domain->mutex);
    rounds->timer = loop_timer(on_timer, rounds);
    TAILQ_INSERT_TAIL(&all, rounds, entry);
    return tracker;
}

static void rounds_free(struct rounds *rounds)
{
    struct tracker *tracker = &rounds->tracker;
    TAILQ_REMOVE(&all, rounds, entry);
    tracker->domain->lease.is_refused = true;
    tracker->domain->lease.sweeps = false;
    tracker->domain->tracker = NULL;
    flushing_stop(&rounds->flushing);
    relay_stop(tracker);
    refill_stop(tracker);
    change_release_view(tracker);
    tracker_drop_sites(tracker);
    seen_maps_prune(&rounds->seen_maps, tracker);
    roll_free(tracker->roll);
    map_free(tracker->map);
    tracker_forget_packed(tracker);
    json_decref(tracker->wanted.pools);
    event_free(rounds->timer);
    free(rounds);
}

static bool is_in_view(const struct domain *domain)
{
    for (size_t i = 0; current_view && i < current_view->snapshot->part_count; i++)
        if (current_view->snapshot->parts[i].domain == domain)
            return true;
    return false;
}

void rounds_review(void)
{
    if (!all.tqh_last)
        TAILQ_INIT(&all);
    for (struct rounds *rounds = TAILQ_FIRST(&all), *next; rounds; rounds = next) {
        next = TAILQ_NEXT(rounds, entry);
        if (!is_in_view(rounds->tracker.domain))
            rounds_free(rounds);
    }
    for (size_t i = 0; current_view && i < current_view->snapshot->part_count; i++) {
        const struct domain_part *part = &current_view->snapshot->parts[i];
        if (!part->domain->tracker)
            part->domain->tracker = rounds_new(part->domain);
        struct rounds *rounds = rounds_of(part->domain->tracker);
        tracker_adopt_part(&rounds->tracker, part);
        refill_review(&rounds->tracker);
        if (rounds->tracker.map && rounds->tracker.served == rounds->tracker.map->id)
            outages_apply(&rounds->tracker);
        rounds->is_outdated = true;
        rounds->awaited = 0;
        FOR_EACH_SITE (&rounds->tracker)
            rounds->awaited += site->poll.is_pending && site->poll.round == rounds->round;
        end_round_if_over(rounds);
        schedule(rounds);
    }
    cleanings_review();
}

/* One slow answer may be chance, unless it is very slow. */
static void publish_round_trip(const struct site *site)
{
    const uint64_t *trips = site->poll.round_trips;
    uint64_t waited = site->poll.is_pending ? clock_now() - site->poll.asked_at : 0;
    uint64_t longest = MAX(trips[1], waited);
    uint64_t twice = MIN(trips[1], MAX(trips[0], waited));
    site->server->map.round_trip = MAX(twice, longest - MIN(longest, CHANCE_DELAY));
}

void rounds_tick(void)
{
    struct rounds *rounds;
    TAILQ_FOREACH (rounds, &all, entry) {
        FOR_EACH_SITE (&rounds->tracker)
            if (site->refill.is_replica)
                publish_round_trip(site);
        refill_note_boots(&rounds->tracker);
        if (rounds->tracker.is_established)
            relay_tick(&rounds->tracker);
        if (rounds->tracker.next_round < clock_now())
            schedule(rounds);
    }
}

void rounds_hurry(void)
{
    struct rounds *rounds;
    TAILQ_FOREACH (rounds, &all, entry) {
        tracker_hurry(&rounds->tracker, 0);
        schedule(rounds);
    }
}
