#include "group/change.h"

#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "group/marks.h"
#include "group/routing.h"

enum { DEPARTED_MAX = 2000 };

static void enter(struct agreement *draft, enum group_stage stage)
{
    if (stage == GROUP_STABLE)
        json_array_clear(draft->others);
    draft->stage = stage;
    draft->step++;
    draft->since = time(NULL);
}

static size_t index_of(const json_t *array, const json_t *value)
{
    size_t i = 0;
    while (i < json_array_size(array) && !json_equal(json_array_get(array, i), value))
        i++;
    return i;
}

static bool has_text(const json_t *array, const char *text)
{
    json_t *value = json_string(text);
    bool found = index_of(array, value) < json_array_size(array);
    json_decref(value);
    return found;
}

/* A server that the group has never used is trusted, so that a warm fleet can be adopted. */
static bool is_known(const struct agreement *draft, const json_t *in_use, const char *address)
{
    return json_object_get(in_use, address) || has_text(draft->departed, address) ||
           has_text(draft->departed, "");
}

static void add_gainers(json_t *gainers, struct agreement *draft, const json_t *in_use,
                        const struct snapshot *snapshot, const struct layout *next)
{
    struct era *ended = era_new(snapshot->layout, snapshot->handovers);
    for (const struct pool *pool = next->pools; pool < next->pools + next->pool_count; pool++) {
        bool *gains = xcalloc(pool->member_count + 1, sizeof *gains);
        era_find_gains(ended, next, pool, gains);
        for (size_t i = 0; i < pool->member_count; i++) {
            const struct server *server = pool->members[i].server;
            const char *address = server->address.text;
            if (gains[i] && (server->ledger->in_service || is_known(draft, in_use, address)))
                json_object_set_new(gainers, address, json_true());
            for (size_t j = 0; !json_object_get(in_use, address) && j < snapshot->server_count; j++)
                if (snapshot->servers[j]->ledger == server->ledger)
                    marks_add_alias(draft, snapshot->servers[j]->address.text, address);
        }
        free(gains);
    }
    era_release(ended);
}

/* Taken now, while nobody writes to the new owners, so that all members can use one token. */
static void mark_gainers(struct agreement *draft, const struct snapshot *snapshot,
                         const struct layout *next)
{
    json_t *in_use = agreement_addresses(draft);
    json_t *gainers = json_object();
    if (next)
        add_gainers(gainers, draft, in_use, snapshot, next);
    else
        placement_list_addresses(agreement_placement(draft, draft->wanted), gainers);
    json_t *kept = json_copy(draft->others);
    json_array_insert(kept, 0, draft->current);
    marks_add(draft, kept, gainers);
    json_decref(kept);
    json_decref(gainers);
    json_decref(in_use);
}

static void note_departures(struct agreement *draft)
{
    json_t *leaving = json_object();
    json_t *staying = json_object();
    placement_list_addresses(agreement_placement(draft, draft->current), leaving);
    placement_list_addresses(agreement_placement(draft, draft->wanted), staying);
    const char *address;
    json_t *unused;
    json_object_foreach (leaving, address, unused)
        if (!json_object_get(staying, address) && !has_text(draft->departed, address))
            json_array_append_new(draft->departed, json_string(address));
    while (json_array_size(draft->departed) > DEPARTED_MAX) {
        json_array_remove(draft->departed, 0);
        json_array_set_new(draft->departed, 0, json_string(""));
    }
    json_decref(leaving);
    json_decref(staying);
}

/*
 * Where the proposal stands among the others, or else a free place, or else the oldest that no pool
 * reads: a member that is a step behind would find there what the rest no longer clear.
 * SIZE_MAX if there is none.
 */
static size_t find_room(const struct agreement *draft, const struct snapshot *snapshot)
{
    size_t index = index_of(draft->others, draft->wanted);
    if (index < AGREEMENT_OTHERS_MAX)
        return index;
    while (index-- > 0)
        if (!routing_reads(snapshot, json_array_get(draft->others, index)))
            return index;
    return SIZE_MAX;
}

void change_begin(struct agreement *draft, const struct snapshot *snapshot,
                  const struct layout *next)
{
    if (json_equal(draft->wanted, draft->current)) {
        agreement_set(&draft->wanted, json_null());
        return;
    }
    size_t room = find_room(draft, snapshot);
    if (room == SIZE_MAX) {
        enter(draft, GROUP_DELETING);
        return;
    }
    mark_gainers(draft, snapshot, next);
    note_departures(draft);
    draft->untried = !json_equal(json_array_get(draft->others, room), draft->wanted);
    json_array_remove(draft->others, room);
    json_array_insert(draft->others, 0, draft->wanted);
    agreement_set(&draft->wanted, json_null());
    draft->change++;
    enter(draft, GROUP_LEARNING);
}

/* If it is an earlier placement too, its servers still have items, and members go on clearing it.
 */
void change_abandon(struct agreement *draft)
{
    if (draft->untried)
        json_array_remove(draft->others, 0);
    enter(draft, json_array_size(draft->others) > 0 ? GROUP_MOVING : GROUP_STABLE);
}

static void switch_owners(struct agreement *draft)
{
    json_t *former = draft->current;
    draft->current = json_incref(json_array_get(draft->others, 0));
    json_array_set_new(draft->others, 0, former);
    enter(draft, GROUP_SWITCHING);
}

void change_advance(struct agreement *draft)
{
    bool hands_over = placement_handover(agreement_placement(draft, draft->current)) > 0;
    if (draft->stage == GROUP_LEARNING)
        switch_owners(draft);
    else if (draft->stage == GROUP_SWITCHING && hands_over)
        enter(draft, GROUP_MOVING);
    else
        enter(draft, draft->stage == GROUP_DELETING ? GROUP_STABLE : GROUP_DELETING);
}
