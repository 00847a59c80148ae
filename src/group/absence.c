#include "group/absence.h"

#include <string.h>

#include "base/log.h"
#include "cluster/unshared.h"
#include "group/session.h"

/* Keys are kept from halfway through the lease, so a slow request has time to spare. */
#define GRACE (LEASE_SECONDS * SECOND / 2)

static struct absence {
    json_int_t founded; /* these three are of the agreement that it routes by */
    json_int_t step;
    json_int_t change;

    bool was_left_behind;
    struct layout
        *former; /* what it wrote by; NULL if the group has had several placements since */
} absence;

struct search {
    const struct snapshot *snapshot;
    size_t count;
    bool complete;
};

void absence_prepare(const struct agreement *agreement, const struct snapshot *snapshot)
{
    bool same_history = agreement->founded == absence.founded;
    if (!snapshot || (same_history && agreement->step <= absence.step + 1))
        return;
    bool one_change =
        !absence.was_left_behind && (!same_history || agreement->change <= absence.change + 1);
    layout_release(absence.former);
    absence.former = one_change ? layout_retain(snapshot->layout) : NULL;
    absence.was_left_behind = true;
}

static const struct member *sole_owner(const struct layout *layout, uint32_t space, const char *key,
                                       size_t length)
{
    const struct pool *pool = layout ? layout_pool_for(layout, space, key, length) : NULL;
    return pool && pool->config->replicas == 1 ? pool_owner(pool, pool_position(pool, key, length))
                                               : NULL;
}

static void invalidate(const char *key, size_t length, struct missed_record record, void *context)
{
    struct search *search = context;
    const struct layout *layout = search->snapshot->layout;
    const struct pool *pool = layout_pool_for(layout, record.space, key, length);
    const struct member *replicas[REPLICAS_MAX];
    size_t count = pool ? pool_replicas(pool, pool_position(pool, key, length), replicas) : 0;
    const struct member *former = sole_owner(absence.former, record.space, key, length);
    /* While a change is between its passes, the key may have moved although this owner stays. */
    if (count == 1 && former && former->ledger_id == replicas[0]->ledger_id &&
        !search->snapshot->handovers[pool->index].held_open)
        return;
    search->count++;
    uint32_t displaced;
    for (size_t i = 0; i < count; i++)
        search->complete &= missed_add(
            &replicas[i]->server->ledger->missed, key, length,
            (struct missed_record){.space = record.space, .everywhere = true}, &displaced);
}

static void make_up(const struct snapshot *snapshot)
{
    struct search search = {.snapshot = snapshot, .complete = true};
    bool all_known = unshared_drain(invalidate, &search);
    if (search.count > 0)
        log_warning(
            "the group changed its placement without this proxy: invalidating %zu keys that "
            "it wrote meanwhile",
            search.count);
    if (all_known && search.complete)
        return;
    if (absence.former &&
        absence.former->prefix_fingerprint == snapshot->layout->prefix_fingerprint) {
        bool alike = true;
        for (size_t i = 0; i < snapshot->layout->pool_count; i++)
            alike &=
                !snapshot->handovers[i].progress &&
                pool_placed_alike(&snapshot->layout->pools[i], snapshot->layout, absence.former);
        if (alike)
            return;
    }
    log_warning(
        "the group changed its placement without this proxy, which flushed or wrote more keys "
        "than it could keep: all that the servers hold now counts as absent");
    for (size_t i = 0; i < snapshot->server_count; i++)
        ledger_lose_track(snapshot->servers[i]->ledger);
}

void absence_note_routing(const struct agreement *agreement, const struct snapshot *snapshot)
{
    absence.founded = agreement->founded;
    absence.step = agreement->step;
    absence.change = agreement->change;
    if (unshared_from == 0)
        unshared_from = session_is_current() ? session_renewed_at() + GRACE : 1;
    if (absence.was_left_behind)
        make_up(snapshot);
}

void absence_end(const struct snapshot *snapshot)
{
    unshared_from = session_renewed_at() + GRACE;
    /* Requests by the former placement were still under way when this was first done. */
    if (absence.was_left_behind)
        make_up(snapshot);
    else if (clock_now() < unshared_from)
        unshared_drain(NULL, NULL);
    absence.was_left_behind = false;
    layout_release(absence.former);
    absence.former = NULL;
}

void absence_stop(void)
{
    unshared_from = 0;
    unshared_drain(NULL, NULL);
    layout_release(absence.former);
    absence = (struct absence){0};
}
