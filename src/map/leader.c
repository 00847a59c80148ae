#include "map/leader.h"

#include <stdio.h>
#include <sys/param.h>

#include "map/change.h"
#include "map/cleaning.h"
#include "map/outages.h"
#include "map/refill.h"
#include "map/roll.h"
#include "map/sweep.h"

/* How long a sweep may make no headway before the hand-over's own time counts. */
#define SWEEP_PATIENCE (60 * SECOND)

/* A debtor finds a server that has returned only with its next probe. */
#define PROBE_TIME (2 * SECOND)

static struct handover_progress *progress_of(const struct pool *pool)
{
    return current_view->snapshot->handovers[pool->index].progress;
}

void leader_note_map(struct leader *leader, struct tracker *tracker)
{
    const struct map *map = tracker->map;
    if (map->stage == MAP_MOVING)
        return;
    tracker->domain->lease.sweeps = false;
    leader->swept = leader->advanced_at = 0;
    struct map_outcome outcome = map->outcome;
    FOR_EACH_POOL (tracker, current_view->layout) {
        struct handover_progress *progress = progress_of(pool);
        if (!progress || progress->change != map->change || progress->sweep == SWEEP_DONE)
            continue;
        bool was_followed = progress->sweep == SWEEP_OFF && progress->servers_to_sweep > 0;
        if (!outcome.is_swept && !was_followed)
            continue;
        if (outcome.is_swept || progress->servers_swept == progress->servers_to_sweep) {
            progress->servers_swept = progress->servers_to_sweep =
                (unsigned)current_view->snapshot->handovers[pool->index].server_count;
            progress->sweep = SWEEP_DONE;
        } else {
            progress->sweep = SWEEP_INCOMPLETE;
        }
        progress->keys_moved = MAX(progress->keys_moved, outcome.keys_moved);
        progress->keys_lost = outcome.keys_lost;
        outcome.keys_moved = outcome.keys_lost = 0;
    }
}

/* The leader's counts are of all pools together, so the first pool gets its keys. */
static void follow_sweep(struct tracker *tracker)
{
    const struct roll_notes *notes = &tracker->roll->notes;
    uint64_t keys_moved = notes->keys_moved;
    if (tracker->map->stage != MAP_MOVING)
        return;
    FOR_EACH_POOL (tracker, current_view->layout) {
        struct handover_progress *progress = progress_of(pool);
        if (progress && pool->config->sweep && notes->servers_to_sweep > 0 &&
            progress->sweep != SWEEP_DONE) {
            if (keys_moved > progress->keys_moved)
                progress->keys_moved = keys_moved;
            keys_moved = 0;
            progress->servers_to_sweep = notes->servers_to_sweep;
            progress->servers_swept = notes->servers_swept;
        }
    }
}

static void end_handover_if_over(struct leader *leader, struct tracker *tracker)
{
    struct roll_notes *notes = &tracker->roll->notes;
    struct map_outcome outcome = {.is_swept = true};
    bool is_over = true;
    bool needs_room = change_needs_room(tracker);
    /* The next change may give the previous owners their keys back. */
    bool is_near = change_is_near(tracker);
    notes->servers_swept = notes->servers_to_sweep = 0;
    FOR_EACH_POOL (tracker, current_view->layout) {
        const struct handover *handover = &current_view->snapshot->handovers[pool->index];
        const struct handover_progress *progress = handover->progress;
        if (!progress)
            continue;
        uint64_t duration = pool->config->handover;
        bool is_due = needs_room || (clock_now() >= handover->started + duration && !is_near);
        bool advances =
            pool->config->sweep && clock_now() < MAX(leader->advanced_at, handover->started) +
                                                     MIN(duration, SWEEP_PATIENCE);
        is_over &= progress->sweep == SWEEP_DONE || (is_due && !advances);
        outcome.is_swept &= progress->sweep == SWEEP_DONE;
        outcome.keys_moved += progress->keys_moved;
        outcome.keys_lost += progress->keys_lost;
        notes->servers_swept += progress->servers_swept;
        notes->servers_to_sweep += progress->servers_to_sweep;
    }
    sweeps_note_waits(tracker);
    notes->keys_moved = outcome.keys_moved;
    if (outcome.keys_moved + notes->servers_swept > leader->swept)
        leader->advanced_at = clock_now();
    leader->swept = outcome.keys_moved + notes->servers_swept;
    is_over |= tracker->part->lacks_secret; /* it cannot find the previous owners, or serve */
    if (is_over && tracker_next(tracker)->stage == MAP_MOVING && tracker_may_step(tracker)) {
        struct map *draft = tracker_edit(tracker);
        draft->outcome = outcome;
        map_advance(draft);
    }
}

static bool has_failed(const struct site *site)
{
    const struct server *server = site->server;
    return site_fails(site) && (!server_is_up(server) || server->failures > 0) &&
           !server_awaits_admission(server);
}

static bool is_asked_out(const struct roll_entries *entries, const struct site *site)
{
    bool is_asked = false;
    for (size_t i = 0; i < entries->count; i++)
        is_asked |= entries->list[i].asks;
    return is_asked && !roll_entries_reach(entries, site);
}

static void take_out_if_dead(struct tracker *tracker, const struct site *site)
{
    const struct roll_entries *roll = &tracker->roll->complete;
    const struct outage *outage = map_outage(tracker_next(tracker), &site->server->address);
    if ((outage && !outage->is_joining) || !has_failed(site) ||
        tracker_next(tracker)->stage != tracker->map->stage || !is_asked_out(roll, site) ||
        roll_entries_reach(&tracker->roll->present, site))
        return;
    struct outage *leaving = map_take_out(tracker_edit(tracker), &site->server->address);
    for (size_t i = 0; i < roll->count; i++)
        outage_add_debtor(leaving, roll->list[i].id);
}

/* Its records are as good as lost. */
static bool has_defaulted(const struct tracker *tracker, const struct site *site, uint32_t debtor)
{
    const struct roll *roll = tracker->roll;
    const struct roll_entry *entry = roll_entries_find(&roll->present, debtor);
    entry = entry ? entry : roll_entries_find(&roll->complete, debtor);
    uint64_t age = clock_now() - site->joining.since;
    if (!entry)
        return roll->complete.count > 0 && age >= 2 * tracker->map->lease;
    return roll_entry_fails(entry, site) && age >= 2 * tracker->map->lease + PROBE_TIME;
}

static void bring_in(struct tracker *tracker, struct site *site, const struct outage *outage)
{
    const struct address *address = &site->server->address;
    if (site->joining.outage != outage->id) {
        site->joining.outage = outage->id;
        site->joining.since = clock_now();
    }
    if (!outage_has_debtor(outage, MAP_ANYBODY, outage->debtor_count)) {
        for (size_t i = 0; i < outage->debtor_count; i++)
            if (has_defaulted(tracker, site, outage->debtors[i]))
                outage_add_debtor(map_outage(tracker_edit(tracker), address), MAP_ANYBODY);
        return;
    }
    if (!outage->is_repaying)
        return;
    enum cleaning_kind kind = outage->missed_flush ? CLEAN_BY_FLUSH : CLEAN_ALL;
    if (!site->server->ledger->old_copies &&
        cleaning_advance(&site->outage_cleaning, site, kind, outage->id) &&
        tracker_may_step(tracker)) {
        struct map *draft = tracker_edit(tracker);
        map_remove_outage(draft, map_outage(draft, address));
    }
}

static void lead(struct leader *leader, struct tracker *tracker, const struct seen_maps *seen_maps)
{
    FOR_EACH_SITE (tracker) {
        const struct outage *outage = map_outage(tracker->map, &site->server->address);
        if (outage && outage->is_joining && !site->server->down &&
            map_outage(tracker_next(tracker), &site->server->address))
            bring_in(tracker, site, outage);
        if (site->is_in_map)
            take_out_if_dead(tracker, site);
    }
    if (change_is_wanted(tracker))
        change_advance(tracker, seen_maps);
    bool is_moving = tracker->map->stage == MAP_MOVING && tracker_view_is_current(tracker);
    tracker->domain->lease.sweeps = is_moving;
    if (is_moving)
        end_handover_if_over(leader, tracker);
}

static bool has_duties(const struct tracker *tracker)
{
    const struct map *map = tracker->map;
    bool has_duties =
        map->stage != MAP_STABLE || change_is_wanted(tracker) || refill_is_needed(tracker);
    for (size_t i = 0; i < map->outage_count; i++)
        has_duties |= map->outages[i].is_joining && map->outages[i].debtor_count > 0;
    return has_duties;
}

/*
 * Returns whether this proxy alone is cut off from some server. Only a roll from after the failure
 * tells, since every line from before says that the server works.
 */
static bool note_who_reaches(struct tracker *tracker)
{
    const struct roll *roll = tracker->roll;
    bool is_cut_off = false;
    FOR_EACH_SITE (tracker) {
        struct server *server = site->server;
        if (!site_fails(site) || !site->failing_since)
            site->failing_since = site_fails(site) ? clock_now() : 0;
        bool tells = roll->since > site->failing_since && roll->age >= tracker->map->lease / 2;
        bool is_reached = tells && roll_entries_reach(&roll->present, site);
        /* One that is only not trusted or admitted yet is worth waiting for. */
        if (!site_fails(site) || (!server->down && server->failures == 0) ||
            server->ledger->map.presence != PRESENCE_IN)
            server->map.reached_by_others = false;
        else if (tells)
            server->map.reached_by_others = is_reached;
        is_cut_off |= server->down && is_reached && roll_entries_reach(&roll->complete, site);
    }
    return is_cut_off;
}

static bool has_better_leader(const struct tracker *tracker)
{
    const struct roll_entries *roll = &tracker->roll->complete;
    for (size_t i = 0; i < roll->count; i++) {
        bool reaches_all = roll->list[i].id != identity.id;
        FOR_EACH_SITE (tracker)
            reaches_all &=
                !roll_entry_fails(&roll->list[i], site) || !roll_entries_reach(roll, site);
        if (reaches_all)
            return true;
    }
    return false;
}

/* A roll starts empty each lease, so what the last one said holds until this one is half over. */
static void wait_for_proxies(struct leader *leader, struct tracker *tracker)
{
    const struct roll *roll = tracker->roll;
    bool is_wanted = change_is_wanted(tracker);
    if (leader->file_id != tracker->file_id)
        leader->proxies.count = 0;
    leader->file_id = tracker->file_id;
    if (is_wanted ? tracker->wanted.is_forced && !tracker->was_wanted_reached : !roll->has_leader) {
        leader->proxies.count = 0;
    } else if (roll->age >= tracker->map->lease / 2) {
        leader->proxies.count = 0;
        for (size_t i = 0; i < roll->present.count && leader->proxies.count < WAITS_MAX; i++)
            if (roll->present.list[i].file_id != tracker->file_id)
                memcpy(leader->proxies.list[leader->proxies.count++].name,
                       roll->present.list[i].name, PROXY_NAME_SIZE);
    }
    if (!is_wanted && leader->proxies.count > 0)
        memcpy(tracker->status.awaited_by, leader->proxies.list[0].name, PROXY_NAME_SIZE);
    for (size_t i = 0; is_wanted && i < leader->proxies.count; i++)
        tracker_wait_for(tracker, true, leader->proxies.list[i].name,
                         "has another file than proxy %s: give both the same, stop one, or POST "
                         "/reload?force=yes at the second",
                         identity.name);
}

/* No step can stand then, since no other proxy would hear of it. */
static void wait_for_room(struct tracker *tracker)
{
    enum { FLUSHES_MAX = 3 };
    if (tracker->flushes.count >= FLUSHES_MAX && clock_now() < tracker->flushes.run_ends) {
        tracker_wait_for(tracker, true, identity.name,
                         "is sent `flush_all` so often that the map cannot change: pause that");
        return;
    }
    FOR_EACH_SITE (tracker)
        if (site_counts(site) && !site_loses_map(site))
            return;
    FOR_EACH_SITE (tracker)
        if (site_counts(site))
            tracker_wait_for(tracker, false, site->server->address.text,
                             "does not keep the map: flush it less often, give it more memory, run "
                             "it without -M, or name the servers behind it if it is a proxy");
}

/* A leader calls once a lease. After one has stopped, a claim has to be outbid, or to stand. */
static void note_silent_leader(struct leader *leader, struct tracker *tracker)
{
    enum { LEASES_TO_TAKE_OVER = 6 };
    const struct roll *roll = tracker->roll;
    const struct map *map = tracker->map;
    if (roll->has_leader && !roll->leads && roll->age >= map->lease * 3 / 2) {
        memcpy(leader->silent.name, tracker->status.leader, PROXY_NAME_SIZE);
        leader->silent.step = map->step;
        leader->silent.noted_at = clock_now();
    }
    if (leader->silent.step == map->step && tracker->claim > map->step &&
        clock_now() < leader->silent.noted_at + LEASES_TO_TAKE_OVER * map->lease &&
        strcmp(leader->silent.name, tracker->status.leader) != 0)
        memcpy(tracker->status.silent_leader, leader->silent.name, PROXY_NAME_SIZE);
}

void leader_advance(struct leader *leader, struct tracker *tracker,
                    const struct seen_maps *seen_maps)
{
    struct roll *roll = tracker->roll;
    change_note_map(tracker);
    bool has_work = has_duties(tracker);
    bool asks = false;
    FOR_EACH_SITE (tracker)
        asks |= outages_need(tracker, site);
    roll_advance(tracker, has_work || asks);
    /* Its amendment has to wait if this proxy has a claim out. */
    for (size_t i = 0; i < roll->present.count; i++)
        if (roll->present.list[i].has_written)
            tracker->domain->lease.is_written = true;
    if (note_who_reaches(tracker) && has_work && roll->leads && has_better_leader(tracker))
        roll_resign(tracker);

    if (roll->leads) {
        lead(leader, tracker, seen_maps);
    } else {
        tracker->domain->lease.sweeps = false;
        tracker->change.eager_until = 0;
        if (roll->has_leader) {
            follow_sweep(tracker);
            tracker->status.waits = roll->notes.waits;
        }
    }
    refill_advance(tracker);
    if (roll->leads)
        roll->notes.waits = tracker->status.waits;
    wait_for_proxies(leader, tracker);
    if (has_work || asks)
        wait_for_room(tracker);
    if (roll->has_leader)
        snprintf(tracker->status.leader, sizeof tracker->status.leader, "%s",
                 roll->leads ? identity.name : roll->present.list[0].name);
    note_silent_leader(leader, tracker);
}
