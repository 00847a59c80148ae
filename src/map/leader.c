#include "map/leader.h"

#include <stdio.h>
#include <sys/param.h>

#include "map/change.h"
#include "map/cleaning.h"
#include "map/outages.h"
#include "map/refill.h"
#include "map/roll.h"

/* How long a sweep may make no headway before the hand-over's own time counts. */
#define SWEEP_PATIENCE (60 * SECOND)

/* A debtor finds a server that has returned only with its next probe. */
#define PROBE_TIME (2 * SECOND)

static struct handover_progress *progress_of(const struct pool *pool)
{
    return current_view->snapshot->handovers[pool->index].progress;
}

void leader_note_map(struct leader *leader, struct follower *follower)
{
    const struct map *map = follower->map;
    if (map->stage == MAP_MOVING)
        return;
    follower->domain->lease.sweeps = false;
    leader->swept = leader->advanced_at = 0;
    struct map_outcome outcome = map->outcome;
    FOR_EACH_POOL (follower, current_view->layout) {
        struct handover_progress *progress = progress_of(pool);
        if (!progress || progress->change != map->change || !outcome.is_swept ||
            progress->sweep == SWEEP_DONE)
            continue;
        progress->sweep = SWEEP_DONE;
        progress->servers_swept = progress->servers_to_sweep;
        progress->keys_moved = MAX(progress->keys_moved, outcome.keys_moved);
        progress->keys_lost = outcome.keys_lost;
        outcome.keys_moved = outcome.keys_lost = 0;
    }
}

static void follow_sweep(struct follower *follower)
{
    const struct roll_notes *notes = &follower->roll->notes;
    FOR_EACH_POOL (follower, current_view->layout) {
        struct handover_progress *progress = progress_of(pool);
        if (progress && notes->servers_to_sweep > 0 && progress->sweep != SWEEP_DONE) {
            progress->servers_to_sweep = notes->servers_to_sweep;
            progress->servers_swept = notes->servers_swept;
        }
    }
}

static void wait_for_dead_owners(struct follower *follower, const struct handover *handover)
{
    for (size_t i = 0; i < handover->server_count; i++)
        if (!server_is_up(handover->servers[i]))
            follower_wait_for(follower, false, handover->servers[i]->address.text,
                              "is down, and has keys to hand over: bring it back, or give them up "
                              "with `handover = off`");
}

static void end_handover_if_over(struct leader *leader, struct follower *follower)
{
    struct roll_notes *notes = &follower->roll->notes;
    struct map_outcome outcome = {.is_swept = true};
    bool is_over = true;
    notes->servers_swept = notes->servers_to_sweep = 0;
    FOR_EACH_POOL (follower, current_view->layout) {
        const struct handover *handover = &current_view->snapshot->handovers[pool->index];
        const struct handover_progress *progress = handover->progress;
        if (!progress)
            continue;
        uint64_t duration = pool->config->handover;
        bool advances = progress->sweep == SWEEP_RUNNING &&
                        clock_now() < leader->advanced_at + MIN(duration, SWEEP_PATIENCE);
        is_over &= progress->sweep == SWEEP_DONE ||
                   (clock_now() >= handover->started + duration && !advances);
        if (progress->sweep == SWEEP_RUNNING)
            wait_for_dead_owners(follower, handover);
        outcome.is_swept &= progress->sweep == SWEEP_DONE;
        outcome.keys_moved += progress->keys_moved;
        outcome.keys_lost += progress->keys_lost;
        notes->servers_swept += progress->servers_swept;
        notes->servers_to_sweep += progress->servers_to_sweep;
    }
    if (outcome.keys_moved + notes->servers_swept > leader->swept)
        leader->advanced_at = clock_now();
    leader->swept = outcome.keys_moved + notes->servers_swept;
    is_over |= follower->part->lacks_secret; /* it cannot find the previous owners, or serve */
    if (is_over && follower_next(follower)->stage == MAP_MOVING && follower_may_step(follower)) {
        struct map *draft = follower_edit(follower);
        draft->outcome = outcome;
        map_advance(draft);
    }
}

static bool has_failed(const struct site *site)
{
    return site_fails(site) && (!server_is_up(site->server) || site->server->failures > 0);
}

static bool is_asked_out(const struct attendees *attendees, const struct site *site)
{
    bool is_asked = false;
    for (size_t i = 0; i < attendees->count; i++)
        is_asked |= attendees->list[i].asks;
    return is_asked && !attendees_reach(attendees, site);
}

static void take_out_if_dead(struct follower *follower, const struct site *site)
{
    const struct attendees *roll = &follower->roll->complete;
    const struct outage *outage = map_outage(follower_next(follower), &site->server->address);
    if ((outage && !outage->is_joining) || !has_failed(site) ||
        follower_next(follower)->stage != follower->map->stage || !is_asked_out(roll, site) ||
        attendees_reach(&follower->roll->present, site))
        return;
    struct outage *leaving = map_take_out(follower_edit(follower), &site->server->address);
    for (size_t i = 0; i < roll->count; i++)
        outage_add_debtor(leaving, roll->list[i].id);
}

/* Its records are as good as lost. */
static bool has_defaulted(const struct follower *follower, const struct site *site, uint32_t debtor)
{
    const struct roll *roll = follower->roll;
    const struct attendee *attendee = attendees_find(&roll->present, debtor);
    attendee = attendee ? attendee : attendees_find(&roll->complete, debtor);
    uint64_t age = clock_now() - site->joining.since;
    if (!attendee)
        return roll->complete.count > 0 && age >= 2 * follower->map->lease;
    return attendee_fails(attendee, site) && age >= 2 * follower->map->lease + PROBE_TIME;
}

static void bring_in(struct follower *follower, struct site *site, const struct outage *outage)
{
    const struct address *address = &site->server->address;
    if (site->joining.outage != outage->id) {
        site->joining.outage = outage->id;
        site->joining.since = clock_now();
    }
    if (!outage_has_debtor(outage, MAP_ANYBODY, outage->debtor_count)) {
        for (size_t i = 0; i < outage->debtor_count; i++)
            if (has_defaulted(follower, site, outage->debtors[i]))
                outage_add_debtor(map_outage(follower_edit(follower), address), MAP_ANYBODY);
        return;
    }
    /* A write that has timed out there may have no record, and must not run after the cleaning. */
    if (!outage->is_repaying || site->server->ledger->abandoned.count > 0)
        return;
    enum cleaning_kind kind = outage->missed_flush ? CLEAN_BY_FLUSH : CLEAN_ALL;
    if (!site->server->ledger->old_copies &&
        cleaning_tend(&site->outage_cleaning, site, kind, outage->id) &&
        follower_may_step(follower)) {
        struct map *draft = follower_edit(follower);
        map_remove_outage(draft, map_outage(draft, address));
    }
}

static void lead(struct leader *leader, struct follower *follower,
                 const struct sightings *sightings)
{
    FOR_EACH_SITE (follower) {
        const struct outage *outage = map_outage(follower->map, &site->server->address);
        if (outage && outage->is_joining && !site->server->down &&
            map_outage(follower_next(follower), &site->server->address))
            bring_in(follower, site, outage);
        if (site->is_member)
            take_out_if_dead(follower, site);
    }
    if (change_is_wanted(follower))
        change_tend(follower, sightings);
    bool is_moving = follower->map->stage == MAP_MOVING && follower_view_is_current(follower);
    follower->domain->lease.sweeps = is_moving;
    if (is_moving)
        end_handover_if_over(leader, follower);
}

static bool has_duties(const struct follower *follower)
{
    const struct map *map = follower->map;
    bool has_duties =
        map->stage != MAP_STABLE || change_is_wanted(follower) || refill_is_needed(follower);
    for (size_t i = 0; i < map->outage_count; i++)
        has_duties |= map->outages[i].is_joining && map->outages[i].debtor_count > 0;
    return has_duties;
}

/* Returns whether this proxy alone is cut off from some server. */
static bool note_who_reaches(struct follower *follower)
{
    const struct roll *roll = follower->roll;
    bool is_cut_off = false;
    FOR_EACH_SITE (follower) {
        struct server *server = site->server;
        /* One that is only not trusted or admitted yet is worth waiting for. */
        if (!site_fails(site) || (!server->down && server->failures == 0) ||
            server->ledger->map.presence != PRESENCE_IN)
            server->map.reached_by_others = false;
        else if (roll->has_leader && roll->age >= follower->map->lease / 2)
            server->map.reached_by_others = attendees_reach(&roll->present, site);
        is_cut_off |= server->down && attendees_reach(&roll->complete, site);
    }
    return is_cut_off;
}

static bool has_better_leader(const struct follower *follower)
{
    const struct attendees *roll = &follower->roll->complete;
    for (size_t i = 0; i < roll->count; i++) {
        bool reaches_all = roll->list[i].id != identity.id;
        FOR_EACH_SITE (follower)
            reaches_all &= !attendee_fails(&roll->list[i], site) || !attendees_reach(roll, site);
        if (reaches_all)
            return true;
    }
    return false;
}

/* A roll starts empty each lease, so what the last one said holds until this one is half over. */
static void wait_for_proxies(struct leader *leader, struct follower *follower)
{
    const struct roll *roll = follower->roll;
    bool is_wanted = change_is_wanted(follower);
    if (is_wanted ? follower->wish.is_forced && !follower->is_wish_spent : !roll->has_leader) {
        leader->proxies.count = 0;
    } else if (roll->age >= follower->map->lease / 2) {
        leader->proxies.count = 0;
        for (size_t i = 0; i < roll->present.count && leader->proxies.count < WAITS_MAX; i++)
            if (roll->present.list[i].file_id != follower->file_id)
                memcpy(leader->proxies.list[leader->proxies.count++].name,
                       roll->present.list[i].name, PROXY_NAME_SIZE);
    }
    if (!is_wanted && leader->proxies.count > 0)
        memcpy(follower->status.awaited_by, leader->proxies.list[0].name, PROXY_NAME_SIZE);
    for (size_t i = 0; is_wanted && i < leader->proxies.count; i++)
        follower_wait_for(follower, true, leader->proxies.list[i].name,
                          "has another file than proxy %s: give both the same, stop one, or POST "
                          "/reload?force=yes at the one that is right",
                          identity.name);
}

/* No step can stand then, since no other proxy would hear of it. */
static void wait_for_room(struct follower *follower)
{
    FOR_EACH_SITE (follower)
        if (site_counts(site) && !site_is_forgetful(site))
            return;
    FOR_EACH_SITE (follower)
        if (site_counts(site))
            follower_wait_for(follower, false, site->server->address.text,
                              "does not keep the map: give it more memory, run it without -M, or "
                              "name the servers behind it if it is a proxy");
}

void leader_tend(struct leader *leader, struct follower *follower,
                 const struct sightings *sightings)
{
    struct roll *roll = follower->roll;
    change_note_map(follower);
    bool has_work = has_duties(follower);
    bool asks = false;
    FOR_EACH_SITE (follower)
        asks |= outages_need(follower, site);
    roll_tend(follower, has_work || asks);
    /* Its amendment has to wait if this proxy has a claim out. */
    for (size_t i = 0; i < roll->present.count; i++)
        if (roll->present.list[i].has_written)
            follower->domain->lease.is_written = true;
    if (note_who_reaches(follower) && has_work && roll->leads && has_better_leader(follower))
        roll_resign(follower);

    if (roll->leads) {
        lead(leader, follower, sightings);
    } else {
        follower->domain->lease.sweeps = false;
        follower->change.eager_until = 0;
        if (roll->has_leader) {
            follow_sweep(follower);
            follower->status.waits = roll->notes.waits;
        }
    }
    refill_tend(follower);
    if (roll->leads)
        roll->notes.waits = follower->status.waits;
    wait_for_proxies(leader, follower);
    if (has_work || asks)
        wait_for_room(follower);
    if (roll->has_leader)
        snprintf(follower->status.leader, sizeof follower->status.leader, "%s",
                 roll->leads ? identity.name : roll->present.list[0].name);
}
