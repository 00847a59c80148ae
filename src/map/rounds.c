#include "map/rounds.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "map/addresses.h"
#include "map/change.h"
#include "map/cleaning.h"
#include "map/conclusion.h"
#include "map/list_index.h"
#include "map/outages.h"
#include "map/refill.h"
#include "map/relay.h"
#include "map/renewal.h"
#include "map/roll.h"

enum {
    ROUNDS_PER_LEASE = 4,
    BURST = 16,           /* rounds that may follow each other at once */
    QUICK_PER_LEASE = 32, /* the pace after that, however much news there is */
};

#define CHANCE_DELAY (200 * MILLISECOND)

struct rounds {
    struct tracker tracker;
    struct conclusion conclusion;
    struct event *timer;
    uint64_t round;   /* counts them */
    bool is_running;  /* a round */
    bool is_outdated; /* that round has waited for an earlier one's answer */
    size_t awaited;
    uint64_t allowed_at; /* paces them */
    bool is_overdue;     /* the round was so at the last tick already */
    TAILQ_ENTRY(rounds) entry;
};

static _Thread_local TAILQ_HEAD(, rounds) all;

static struct rounds *rounds_of(const struct tracker *tracker)
{
    return CONTAINER_OF(tracker, struct rounds, tracker);
}

static void schedule(struct rounds *rounds)
{
    struct tracker *tracker = &rounds->tracker;
    uint64_t quick = tracker_lease(tracker) / QUICK_PER_LEASE;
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
        conclusion_draw(&rounds->conclusion, &rounds->tracker);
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
           asked_at + tracker_lease(tracker) / (2 * answers > voters ? ROUNDS_PER_LEASE : 2);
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
    if (!site->poll.was_admitted)
        seen_maps_hear(&rounds->conclusion.seen_maps, site, reply);
    else if (reply->result != OWN_FAILED)
        seen_maps_note(&rounds->conclusion.seen_maps, site, reply);
    if (rounds->is_running && site->poll.round == rounds->round) {
        site->has_answered = reply->result != OWN_FAILED && site->poll.was_admitted;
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
        site->poll.is_in_round = true;
        if (site->poll.is_pending || site->server->down || !site->server->endpoint_version)
            continue;
        /* In this order: a name that moves loses its admission before the other two change. */
        site->poll.endpoint_id = site->server->endpoint_id;
        site->poll.endpoint_version = site->server->endpoint_version;
        bool is_admitted = server_is_admitted(site->server);
        if (is_admitted)
            addresses_poll(site);
        /* An address that the resolver does not give has no vote until it has shown its mark. */
        site->poll.was_admitted =
            is_admitted && (site->poll.endpoint_id == site->server->name.answer_id ||
                            server_is_confirmed(site->server));
        /* The map goes last, so that its answer ends the site's part in the round. */
        if (site->poll.was_admitted)
            list_index_poll(site);
        if (site->is_voter && !site->refuses_map && server_is_up(site->server) &&
            rolls < ROLL_SITES) {
            own_read(site->server, roll_key, true, on_roll_read, site_retain(site));
            rolls += !has_failed;
        }
        bool with_value =
            site->shows != fetched && seen_maps_lack(&rounds->conclusion.seen_maps, site);
        fetched = with_value && !has_failed ? site->shows : fetched;
        own_read(site->server, map_key, with_value || site->claim.hash || !site->poll.was_admitted,
                 on_map_read, site_retain(site));
        site->poll.is_pending = true;
        site->poll.asked_at = clock_now();
        site->poll.round = rounds->round;
        rounds->awaited++;
    }
}

static void begin_round(struct rounds *rounds)
{
    struct tracker *tracker = &rounds->tracker;
    uint64_t interval = tracker_lease(tracker) / ROUNDS_PER_LEASE;
    rounds->round++;
    rounds->is_running = true;
    rounds->is_outdated = rounds->is_overdue = false;
    rounds->awaited = 0;
    rounds->allowed_at =
        MAX(rounds->allowed_at, clock_now()) + tracker_lease(tracker) / QUICK_PER_LEASE;
    tracker->round_began = clock_now();
    tracker->next_round = clock_now() + interval;
    flushing_note_round(&rounds->conclusion.flushing, tracker);
    ask_sites(rounds);
    loop_timer_start(rounds->timer, tracker_lease(tracker) / QUICK_PER_LEASE);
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
        loop_timer_start(rounds->timer, tracker_lease(tracker) / QUICK_PER_LEASE);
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
    relay_stop(tracker);
    refill_stop(tracker);
    change_release_view(tracker);
    tracker_drop_sites(tracker);
    conclusion_destroy(&rounds->conclusion, tracker);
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
        bool is_new = !part->domain->tracker;
        if (is_new)
            part->domain->tracker = rounds_new(part->domain);
        struct rounds *rounds = rounds_of(part->domain->tracker);
        tracker_adopt_part(&rounds->tracker, part);
        refill_review(&rounds->tracker);
        if (is_new && rounds->tracker.map) {
            addresses_apply(&rounds->tracker);
            renewal_inherit(&rounds->tracker);
        }
        if (tracker_has_served_map(&rounds->tracker)) {
            addresses_apply(&rounds->tracker);
            outages_apply(&rounds->tracker);
        }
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
        addresses_tick(&rounds->tracker);
        refill_note_boots(&rounds->tracker);
        if (rounds->tracker.is_established)
            relay_tick(&rounds->tracker);
        if (rounds->tracker.next_round < clock_now())
            schedule(rounds);
    }
}

bool rounds_have(const struct server *server)
{
    const struct rounds *rounds;
    TAILQ_FOREACH (rounds, &all, entry) {
        const struct tracker *tracker = &rounds->tracker;
        const struct site *site = tracker_site(tracker, &server->address);
        if (site && (site->is_in_map || !tracker_has_served_map(tracker)))
            return true;
    }
    return false;
}

void rounds_hurry(void)
{
    struct rounds *rounds;
    TAILQ_FOREACH (rounds, &all, entry) {
        tracker_hurry(&rounds->tracker, 0);
        schedule(rounds);
    }
}
