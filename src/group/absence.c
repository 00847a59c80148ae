#include "group/absence.h"

#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "base/log.h"
#include "cluster/unshared.h"
#include "group/debts.h"
#include "group/session.h"

/* Keys are kept from halfway through the lease, so a slow request has time to spare. */
#define GRACE (LEASE / 2)

static struct absence {
    json_int_t founded; /* these three are of the agreement that it routes by */
    json_int_t step;
    json_int_t switches;
    json_t *sole_placement; /* its id; NULL during a change */

    time_t began;
    uint64_t doubts_until;
    bool has_forgotten; /* some of the keys that it wrote */

    bool was_left_behind;
    bool knows_keys;
    struct era *former; /* what it wrote by; NULL if a key may have moved twice since */
} absence;

struct search {
    const struct snapshot *snapshot;
    size_t count;
    bool complete;
};

static json_int_t count_switches(const struct agreement *agreement)
{
    return agreement->change - (agreement->stage == GROUP_LEARNING);
}

/* A key that has moved away and back has its old owner again, and yet missed what went there. */
static bool may_have_moved_twice(const struct agreement *agreement)
{
    if (agreement->founded == absence.founded)
        return count_switches(agreement) > absence.switches + 1;
    return count_switches(agreement) > 1 && agreement->since >= absence.began;
}

void absence_prepare(const struct agreement *agreement, const struct snapshot *snapshot)
{
    bool same_history = agreement->founded == absence.founded;
    if (!snapshot || (same_history && agreement->step <= absence.step + 1))
        return;
    bool can_compare = !absence.was_left_behind && !may_have_moved_twice(agreement);
    era_release(absence.former);
    absence.former = can_compare ? era_new(snapshot->layout, snapshot->handovers) : NULL;
    absence.was_left_behind = true;
    absence.knows_keys = same_history || !absence.has_forgotten;
    if (can_compare && json_equal(absence.sole_placement, agreement->current))
        return;
    /* What it copied from a former holder may be what the others have replaced or deleted. */
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (snapshot->servers[i]->ledger->copies.newest)
            debts_note_distrust(snapshot->servers[i]);
}

static bool reached_all(const struct member *const *holders, size_t count, uint32_t space,
                        const char *key, size_t length)
{
    for (size_t i = 0; absence.former && i < count; i++)
        if (!era_kept(absence.former, holders[i]->ledger_id, space, key, length))
            return false;
    return absence.former != NULL;
}

static void invalidate(const char *key, size_t length, struct missed_record record, void *context)
{
    struct search *search = context;
    const struct pool *pool = layout_pool_for(search->snapshot->layout, record.space, key, length);
    if (!pool)
        return;
    const struct member *holders[REPLICAS_MAX + HANDOVER_OWNERS_MAX];
    size_t count = pool_replicas(pool, pool_position(pool, key, length), holders);
    count +=
        handover_previous_owners(&search->snapshot->handovers[pool->index], 0, HANDOVER_LAYOUTS_MAX,
                                 record.space, key, length, holders + count);
    if (reached_all(holders, count, record.space, key, length))
        return;
    search->count++;
    uint32_t displaced;
    for (size_t i = 0; i < count; i++)
        search->complete &= missed_add(
            &holders[i]->server->ledger->missed, key, length,
            (struct missed_record){.space = record.space, .everywhere = true}, &displaced);
}

/* Adds to `addresses` the servers that have a key in `layout` whose writes did not reach them. */
static void list_gainers(const struct layout *layout, json_t *addresses)
{
    for (size_t i = 0; i < layout->pool_count; i++) {
        const struct pool *pool = &layout->pools[i];
        bool *gains = xcalloc(pool->member_count + 1, sizeof *gains);
        era_find_gains(absence.former, layout, pool, gains);
        for (size_t j = 0; j < pool->member_count; j++)
            if (gains[j])
                json_object_set_new(addresses, pool->members[j].address.text, json_true());
        free(gains);
    }
}

static void distrust_gainers(const struct snapshot *snapshot)
{
    json_t *gainers = json_object();
    if (absence.former)
        list_gainers(snapshot->layout, gainers);
    for (size_t i = 0; absence.former && i < snapshot->layout->pool_count; i++)
        for (size_t j = 0; j < snapshot->handovers[i].previous_count; j++)
            list_gainers(snapshot->handovers[i].previous[j], gainers);
    for (size_t i = 0; i < snapshot->server_count; i++) {
        const struct server *server = snapshot->servers[i];
        if (absence.former && !json_object_get(gainers, server->address.text))
            continue;
        log_warning("the group changed its placement without this proxy, which flushed or wrote "
                    "keys that it no longer knows: all that server %s holds now counts as absent",
                    server->address.text);
        ledger_lose_track(server->ledger);
    }
    json_decref(gainers);
}

static void make_up(const struct snapshot *snapshot)
{
    struct search search = {.snapshot = snapshot, .complete = absence.knows_keys};
    bool all_known = unshared_drain(invalidate, &search);
    absence.knows_keys = true;
    if (search.count > 0)
        log_warning("the group changed its placement without this proxy: invalidating %zu keys "
                    "that it wrote meanwhile",
                    search.count);
    if (!all_known || !search.complete)
        distrust_gainers(snapshot);
}

void absence_doubt(void)
{
    absence.doubts_until = clock_now() + LEASE;
    unshared_from = 1;
}

void absence_note_routing(const struct agreement *agreement, const struct snapshot *snapshot)
{
    absence.founded = agreement->founded;
    absence.step = agreement->step;
    absence.switches = count_switches(agreement);
    json_decref(absence.sole_placement);
    absence.sole_placement =
        json_array_size(agreement->others) == 0 ? json_incref(agreement->current) : NULL;
    if (absence.began == 0)
        absence.began = time(NULL);
    if (unshared_from == 0)
        unshared_from = session_is_current() ? session_renewed_at() + GRACE : 1;
    if (absence.was_left_behind)
        make_up(snapshot);
}

void absence_end(const struct snapshot *snapshot)
{
    if (clock_now() >= absence.doubts_until)
        unshared_from = session_renewed_at() + GRACE;
    /* Requests by the former placement were still under way when this was first done. */
    if (absence.was_left_behind) {
        make_up(snapshot);
    } else if (clock_now() < unshared_from) {
        unshared_drain(NULL, NULL);
        absence.has_forgotten = true;
    }
    absence.was_left_behind = false;
    era_release(absence.former);
    absence.former = NULL;
}

void absence_stop(void)
{
    unshared_from = 0;
    unshared_drain(NULL, NULL);
    era_release(absence.former);
    json_decref(absence.sole_placement);
    absence = (struct absence){0};
}

/* Without `former`, a member that was left behind invalidates every key that it wrote. */
json_t *absence_pack(void)
{
    return json_pack("{s:I, s:I, s:I, s:b, s:b, s:b}", "began", (json_int_t)absence.began,
                     "doubts_until", (json_int_t)absence.doubts_until, "unshared_from",
                     (json_int_t)unshared_from, "has_forgotten", absence.has_forgotten,
                     "was_left_behind", absence.was_left_behind, "knows_keys", absence.knows_keys);
}

bool absence_unpack(json_t *packed)
{
    json_int_t began, doubts_until, from;
    int has_forgotten, was_left_behind, knows_keys;
    if (json_unpack(packed, "{s:I, s:I, s:I, s:b, s:b, s:b}", "began", &began, "doubts_until",
                    &doubts_until, "unshared_from", &from, "has_forgotten", &has_forgotten,
                    "was_left_behind", &was_left_behind, "knows_keys", &knows_keys) != 0)
        return false;
    absence.began = (time_t)began;
    absence.doubts_until = (uint64_t)doubts_until;
    unshared_from = (uint64_t)from;
    absence.has_forgotten = has_forgotten;
    absence.was_left_behind = was_left_behind;
    absence.knows_keys = knows_keys;
    return true;
}
