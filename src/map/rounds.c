#include "map/rounds.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/log.h"
#include "map/claim.h"
#include "map/cleaning.h"
#include "map/flushing.h"
#include "map/leader.h"
#include "map/naming.h"
#include "map/outages.h"
#include "map/refill.h"
#include "map/relay.h"
#include "map/roll.h"
#include "map/sightings.h"

enum {
    ROUNDS_PER_LEASE = 4,
    GAPS_PER_LEASE = 8,   /* between a step and the next claim, so that amendments get in */
    BURST = 16,           /* rounds that may follow each other at once */
    QUICK_PER_LEASE = 32, /* the pace after that, however much news there is */
};

#define CHANCE_DELAY (200 * MILLISECOND)

struct rounds {
    struct follower follower;
    struct sightings sightings;
    struct claim claim;
    struct flushing flushing;
    struct leader leader;
    struct event *timer;
    uint64_t round;   /* counts them */
    bool is_running;  /* a round */
    bool is_outdated; /* that round began with other sites */
    size_t awaited;
    uint64_t allowed_at;  /* paces them */
    uint64_t drafted_for; /* the wish, while the map is a first one that no server has shown */
    bool is_overdue;      /* the round was so at the last tick already */
    TAILQ_ENTRY(rounds) entry;
};

static _Thread_local TAILQ_HEAD(, rounds) all;

static struct rounds *rounds_of(const struct follower *follower)
{
    return CONTAINER_OF(follower, struct rounds, follower);
}

static uint64_t lease_of(const struct follower *follower)
{
    return follower->map ? follower->map->lease : follower->wish.lease;
}

static void end_leases(struct follower *follower)
{
    struct lease *lease = &follower->domain->lease;
    lease->until[0] = lease->until[1] = follower->lease_until = 0;
}

/* Has the main thread route by the map. Only the janitor writes the domain's, so it may read it. */
static void announce(struct follower *follower)
{
    struct domain *domain = follower->domain;
    struct map *former = domain->map;
    if (former && former->id == follower->map->id)
        return;
    /* Without a lease, nothing says which steps have come between. */
    bool is_amendment =
        former && former->lineage == follower->map->lineage && former->step == follower->map->step;
    if (!former || !(follower_has_lease(follower) || is_amendment) ||
        !map_routes_alike(former, follower->map)) {
        domain->lease.term = ++follower->term;
        follower->term_began = clock_now();
        domain->lease.until[follower->term % 2] = 0;
        if (!follower_has_lease(follower) && !(former && map_routes_alike(former, follower->map)))
            relay_unplace_unlisted(follower);
    }
    struct map *copy = map_copy(follower->map);
    pthread_mutex_lock(&domain->mutex);
    domain->map = copy;
    domain->term = follower->term;
    pthread_mutex_unlock(&domain->mutex);
    map_free(former);
    domains_ring_bell();
}

/* Each side has missed the other's writes, wherever they differed on a key's servers. */
static void reconcile(const struct follower *follower, const struct map *map)
{
    const struct map *ours = follower->map;
    if (!follower->is_established || !ours->is_written ||
        (map_routes_alike(ours, map) && ours->outage_count + map->outage_count == 0))
        return;
    log_warning("two maps of one pool have grown apart, so its servers are cleaned of all keys");
    FOR_EACH_SITE (follower)
        if (site->is_member)
            ledger_lose_track(site->server->ledger);
}

/* Takes over `map`. */
static void adopt(struct rounds *rounds, struct map *map)
{
    struct follower *follower = &rounds->follower;
    struct map *former = follower->map;
    if (former && former->lineage != map->lineage) {
        reconcile(follower, map);
        end_leases(follower);
        follower->is_established = false;
        follower->claim = 0;
    }
    follower->map = map;
    follower_forget_packed(follower);
    sightings_keep(&rounds->sightings, former);
    rounds->claim.number = 0;
    rounds->drafted_for = 0;
    FOR_EACH_SITE (follower)
        site->evictions = 0;
    follower_mark_members(follower);
    refill_review(follower);
}

/* Posts the edits of this round, or makes the claim that they have to wait for. */
static void post(struct rounds *rounds, bool is_blocked)
{
    struct follower *follower = &rounds->follower;
    bool is_held_up = is_blocked || claim_is_pending(&rounds->claim, follower, &rounds->sightings);
    /* Only a step gets past a claim whose proxy has gone, even if it changes nothing. */
    bool needs_step = follower->wants_step || (follower->draft && is_held_up);
    if (follower->may_step && follower->draft) {
        struct map *step = follower_edit(follower);
        step->step = rounds->claim.number;
        step->longest_lease = MAX(step->lease, follower->map->lease);
        rounds->claim.quiet_until = clock_now() + follower->map->lease / GAPS_PER_LEASE;
    } else if (is_held_up || !follower->draft) {
        bool is_urgent = follower->draft != NULL;
        if (is_urgent)
            follower_hurry(follower, clock_now() + follower->map->lease / GAPS_PER_LEASE / 2);
        map_free(follower->draft);
        follower->draft = NULL;
        if (needs_step)
            claim_pursue(&rounds->claim, follower, &rounds->sightings, is_urgent,
                         flushing_lifetime(&rounds->flushing, follower->map));
        else
            rounds->claim.number = 0;
        return;
    }
    struct map *map = follower->draft;
    follower->draft = NULL;
    map->epoch++;
    map->id = map_random_id();
    adopt(rounds, map);
    follower_hurry(follower, 0);
}

/* How well the map fits a domain's file. A pool's name counts for more than any servers. */
static size_t fit_of(const struct follower *follower, const struct map *map)
{
    json_t *addresses = map_addresses(map);
    size_t fit = 0;
    FOR_EACH_SITE (follower)
        fit += site->is_wanted && json_object_get(addresses, site->server->address.text);
    json_decref(addresses);
    for (size_t i = 0; i < json_array_size(follower->wish.pools); i++)
        if (naming_has_pool(map->current.pools,
                            naming_name(json_array_get(follower->wish.pools, i))))
            return fit + UINT32_MAX;
    return fit;
}

/* A server that passes between two domains of this proxy shows the first one's map to both. */
static bool fits_best(const struct follower *follower, const struct map *map)
{
    size_t fit = fit_of(follower, map);
    const struct rounds *rounds;
    TAILQ_FOREACH (rounds, &all, entry) {
        const struct follower *other = &rounds->follower;
        if (other != follower &&
            ((other->map && other->map->lineage == map->lineage) || fit_of(other, map) > fit))
            return false;
    }
    return true;
}

static void choose_map(struct rounds *rounds)
{
    struct follower *follower = &rounds->follower;
    const struct map *best = sightings_best(&rounds->sightings, follower, fits_best);
    if (best) {
        adopt(rounds, map_share(best));
        claim_defer(&rounds->claim, follower);
    } else if (!follower->map ||
               (rounds->drafted_for && rounds->drafted_for != follower->wish.count)) {
        adopt(rounds, map_new(follower->wish.pools, follower->wish.lease));
        rounds->drafted_for = follower->wish.count;
    }
    FOR_EACH_SITE (follower)
        if (site_shows(site, follower->map))
            rounds->drafted_for = 0;
}

static void choose_carriers(struct follower *follower)
{
    bool has_live_member = false;
    FOR_EACH_SITE (follower)
        has_live_member |= site->is_member && !site->server->down &&
                           (site->server->map.is_trusted || !site->has_answered || site->shows);
    FOR_EACH_SITE (follower)
        site->is_carrier = site->is_member || (site->is_wanted && !has_live_member);
}

static void renew(struct rounds *rounds)
{
    struct follower *follower = &rounds->follower;
    struct lease *lease = &follower->domain->lease;
    leader_note_map(&rounds->leader, follower);
    announce(follower);
    follower->lease_until = follower->round_began + follower->map->lease;
    /* A proxy that starts must first know of the writes that others, or it itself, have failed. */
    if (!follower->is_established && !relay_has_read_all(follower)) {
        follower_hurry(follower, clock_now() + MILLISECOND);
        return;
    }
    follower->is_established = true;
    follower->served = follower->map->id;
    rounds->drafted_for = 0;
    outages_apply(follower);
    if (follower->map->is_written)
        lease->is_written = true;
    lease->until[follower->term % 2] =
        MIN(follower->lease_until, flushing_due(&rounds->flushing, follower));
}

static void decide(struct rounds *rounds)
{
    struct follower *follower = &rounds->follower;
    enum map_stage stage = follower->map->stage;
    bool waits = stage == MAP_DELETING && relay_needs_previous_owners(follower);
    if (stage != MAP_STABLE && stage != MAP_MOVING && !waits && follower_may_step(follower))
        map_advance(follower_edit(follower));
    outages_take_steps(follower);
    leader_tend(&rounds->leader, follower, &rounds->sightings);
    outages_amend(follower);
    cleanings_drop_idle(follower);
    relay_amend(follower);
    flushing_tend(&rounds->flushing, follower);
    if (follower->domain->lease.is_written && !follower->map->is_written)
        follower_edit(follower)->is_written = true;
    follower->status.has_news |= follower->draft != NULL;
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
           strcmp(a->awaited_by, b->awaited_by) == 0 && strcmp(a->refusal, b->refusal) == 0 &&
           a->waits.count == b->waits.count &&
           memcmp(a->waits.list, b->waits.list, sizeof a->waits.list) == 0;
}

/* Only the janitor writes the domain's status, so it may read that without the mutex. */
static void publish_status(struct follower *follower, bool is_complete)
{
    struct domain *domain = follower->domain;
    struct domain_status status = is_complete ? follower->status : domain->status;
    memcpy(status.refusal, follower->status.refusal, sizeof status.refusal);
    if (follower->part->lacks_secret && follower_view_is_current(follower))
        snprintf(status.refusal, sizeof status.refusal,
                 "the map needs a hash_key that this proxy's file lacks");
    status.has_news |= !is_complete && follower_has_lease(follower);
    domain->lease.is_refused = status.refusal[0] != '\0';
    if (say_the_same(&status, &domain->status))
        return;
    log_news(&domain->status, &status);
    pthread_mutex_lock(&domain->mutex);
    domain->status = status;
    pthread_mutex_unlock(&domain->mutex);
    domains_ring_bell();
}

static bool lacks_a_text(const struct rounds *rounds)
{
    FOR_EACH_SITE (&rounds->follower)
        if (site->has_answered && sightings_lack(&rounds->sightings, site))
            return true;
    return false;
}

static void conclude(struct rounds *rounds)
{
    struct follower *follower = &rounds->follower;
    if (lacks_a_text(rounds)) {
        follower_hurry(follower, 0);
        return;
    }
    memset(&follower->status, 0, sizeof follower->status);
    choose_carriers(follower);
    choose_map(rounds);
    choose_carriers(follower);
    flushing_due(&rounds->flushing, follower); /* before a store renews the item's lifetime */
    if (!follower->has_all_sites) {            /* the next view has the others */
        announce(follower);
        return;
    }
    enum verdict verdict = sightings_judge(&rounds->sightings, follower, rounds->claim.number,
                                           flushing_lifetime(&rounds->flushing, follower->map));
    follower->wants_step = false;
    claim_review(&rounds->claim, follower, &rounds->sightings);
    relay_tend(follower);
    if (verdict == VERDICT_CLEAN ||
        (verdict == VERDICT_RENEWED && follower->served == follower->map->id))
        renew(rounds);
    if (verdict == VERDICT_BLOCKED) {
        follower_edit(follower);
        post(rounds, true);
    }
    if (follower->status.refusal[0])
        end_leases(follower);
    bool decides =
        verdict == VERDICT_CLEAN && follower->is_established && follower_has_lease(follower);
    if (decides)
        decide(rounds);
    else if (!follower_has_lease(follower))
        follower_hurry(follower, clock_now() + lease_of(follower) / QUICK_PER_LEASE * 2);
    publish_status(follower, decides);
    sightings_prune(&rounds->sightings, follower);
}

static void schedule(struct rounds *rounds)
{
    struct follower *follower = &rounds->follower;
    uint64_t quick = lease_of(follower) / QUICK_PER_LEASE;
    uint64_t allowed_at = rounds->allowed_at - MIN(rounds->allowed_at, BURST * quick);
    uint64_t due = MAX(follower->next_round, allowed_at);
    if (!rounds->is_running)
        loop_timer_start(rounds->timer, due - MIN(due, clock_now()));
}

static void end_round(struct rounds *rounds)
{
    rounds->is_running = false;
    if (rounds->is_outdated)
        follower_hurry(&rounds->follower, 0);
    else
        conclude(rounds);
    schedule(rounds);
}

/*
 * Two proxies have to hear from one server at least. So a slow one is left out sooner if most have
 * answered.
 */
static bool has_waited_enough(const struct follower *follower)
{
    size_t carriers = 0;
    size_t answers = 0;
    uint64_t asked_at = 0;
    FOR_EACH_SITE (follower) {
        bool counts = site->is_member || !follower->map;
        carriers += counts;
        answers += counts && site->has_answered;
        if (site->poll.is_pending && !site->server->down && site->server->failures == 0)
            asked_at = MAX(asked_at, site->poll.asked_at);
    }
    return clock_now() >=
           asked_at + lease_of(follower) / (2 * answers > carriers ? ROUNDS_PER_LEASE : 2);
}

static bool has_an_answer(const struct follower *follower)
{
    FOR_EACH_SITE (follower)
        if (site->has_answered)
            return true;
    return false;
}

static void end_round_if_over(struct rounds *rounds)
{
    if (rounds->is_running && rounds->awaited == 0 && has_waited_enough(&rounds->follower))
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
    struct rounds *rounds = rounds_of(site->follower);
    site->poll.is_pending = false;
    site->poll.round_trips[0] = site->poll.round_trips[1];
    site->poll.round_trips[1] = clock_now() - site->poll.asked_at;
    if (reply->result != OWN_FAILED)
        sightings_note(&rounds->sightings, site, reply);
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
    struct follower *follower = &rounds->follower;
    char map_key[OWN_KEY_SIZE];
    char roll_key[OWN_KEY_SIZE];
    follower_key(map_key, "");
    follower_key(roll_key, ROLL_SUFFIX);
    uint32_t fetched = 0;
    size_t rolls = 0;
    FOR_EACH_SITE (follower) {
        bool has_failed = site->poll.round > 0 && !site->has_answered;
        site->has_answered = site->roll.has_answered = false;
        if (site->poll.is_pending || site->server->down || !site->server->endpoint_version ||
            !server_is_admitted(site->server))
            continue;
        /* The roll goes first, so that the map's answer ends the site's part in the round. */
        if (site->is_carrier && !site->is_mute && server_is_up(site->server) &&
            rolls < ROLL_SITES) {
            own_read(site->server, roll_key, true, on_roll_read, site_retain(site));
            rolls += !has_failed;
        }
        bool with_value = site->shows != fetched && sightings_lack(&rounds->sightings, site);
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
    struct follower *follower = &rounds->follower;
    uint64_t interval = lease_of(follower) / ROUNDS_PER_LEASE;
    rounds->round++;
    rounds->is_running = true;
    rounds->is_outdated = rounds->is_overdue = false;
    rounds->awaited = 0;
    rounds->allowed_at =
        MAX(rounds->allowed_at, clock_now()) + lease_of(follower) / QUICK_PER_LEASE;
    follower->round_began = clock_now();
    follower->next_round = clock_now() + interval;
    flushing_note_round(&rounds->flushing, follower);
    ask_sites(rounds);
    loop_timer_start(rounds->timer, lease_of(follower) / QUICK_PER_LEASE);
    end_round_if_over(rounds);
}

static void on_timer(int socket, short what, void *context)
{
    (void)socket, (void)what;
    struct rounds *rounds = context;
    clock_refresh();
    const struct follower *follower = &rounds->follower;
    if (!follower->wish.pools) /* it comes with the next view */
        return;
    /* A lease would let the waiting requests fail on those. rounds_tick() comes back to it. */
    FOR_EACH_SITE (follower)
        if (site->server->admission == ADMISSION_SOON && !rounds->is_running &&
            !follower_has_lease(follower))
            return;
    if (!rounds->is_running) {
        begin_round(rounds);
    } else if (rounds->is_overdue) {
        end_round(rounds);
    } else {
        /* One more tick, in case it was this thread that stalled. */
        rounds->is_overdue =
            has_waited_enough(follower) && (has_an_answer(follower) || rounds->awaited == 0);
        loop_timer_start(rounds->timer, lease_of(follower) / QUICK_PER_LEASE);
    }
}

static struct follower *rounds_new(struct domain *domain)
{
    struct rounds *rounds = xcalloc(1, sizeof *rounds);
    struct follower *follower = &rounds->follower;
    follower->domain = domain;
    follower->roll = xcalloc(1, sizeof *follower->roll);
    pthread_mutex_lock(&domain->mutex);
    follower->map = domain->map ? map_copy(domain->map) : NULL;
    follower->term = domain->term;
    pthread_mutex_unlock(&domain->mutex);
    rounds->timer = loop_timer(on_timer, rounds);
    TAILQ_INSERT_TAIL(&all, rounds, entry);
    return follower;
}

static void rounds_free(struct rounds *rounds)
{
    struct follower *follower = &rounds->follower;
    TAILQ_REMOVE(&all, rounds, entry);
    follower->domain->lease.is_refused = true;
    follower->domain->lease.sweeps = false;
    follower->domain->follower = NULL;
    flushing_stop(&rounds->flushing);
    relay_stop(follower);
    refill_stop(follower);
    follower_drop_sites(follower);
    sightings_prune(&rounds->sightings, follower);
    roll_free(follower->roll);
    map_free(follower->map);
    follower_forget_packed(follower);
    json_decref(follower->wish.pools);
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
        if (!is_in_view(rounds->follower.domain))
            rounds_free(rounds);
    }
    for (size_t i = 0; current_view && i < current_view->snapshot->part_count; i++) {
        const struct domain_part *part = &current_view->snapshot->parts[i];
        if (!part->domain->follower)
            part->domain->follower = rounds_new(part->domain);
        struct rounds *rounds = rounds_of(part->domain->follower);
        follower_adopt_part(&rounds->follower, part);
        refill_review(&rounds->follower);
        if (rounds->follower.map && rounds->follower.served == rounds->follower.map->id)
            outages_apply(&rounds->follower);
        rounds->is_outdated = true;
        rounds->awaited = 0;
        FOR_EACH_SITE (&rounds->follower)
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
        FOR_EACH_SITE (&rounds->follower)
            if (site->refill.is_replica)
                publish_round_trip(site);
        refill_note_boots(&rounds->follower);
        if (rounds->follower.is_established)
            relay_tend(&rounds->follower);
        if (rounds->follower.next_round < clock_now())
            schedule(rounds);
    }
}

void rounds_hurry(void)
{
    struct rounds *rounds;
    TAILQ_FOREACH (rounds, &all, entry) {
        follower_hurry(&rounds->follower, 0);
        schedule(rounds);
    }
}
