#include "group/proposal.h"

#include <stdio.h>
#include <string.h>

#include "group/former.h"
#include "group/pools.h"

/* A place in one group's list of files. */
struct place {
    json_int_t founded;
    json_int_t serial;
    struct placement_id file;
};

static struct proposal {
    struct layout *file;
    json_t *pools;
    struct placement_id id;
    struct placement_id former_ids[FORMER_IDS];
    bool settled;
    bool insists;
    struct place place;
} proposal;

void proposal_rediscover(struct layout *file)
{
    layout_retain(file);
    layout_release(proposal.file);
    proposal.file = file;
    json_t *all = placement_of(file);
    json_decref(proposal.pools);
    proposal.pools = pools_to_share(all, file->config);
    proposal.id = placement_file_id(proposal.pools);
    former_file_ids(all, proposal.former_ids);
    json_decref(all);
}

void proposal_offer(struct layout *file)
{
    proposal_rediscover(file);
    proposal.settled = proposal.insists = false;
}

void proposal_stop(void)
{
    layout_release(proposal.file);
    json_decref(proposal.pools);
    proposal = (struct proposal){0};
}

struct layout *proposal_file(void)
{
    return proposal.file;
}

json_t *proposal_pools(void)
{
    return proposal.pools;
}

static bool is_goal(const struct agreement *agreement)
{
    return strcmp(placement_file_id(agreement->pools).text, proposal.id.text) == 0;
}

static json_int_t find_id(const struct agreement *agreement, struct placement_id id)
{
    struct place place =
        proposal.place.founded == agreement->founded ? proposal.place : (struct place){0};
    return strcmp(place.file.text, id.text) == 0
               ? place.serial
               : agreement_proposed_after(agreement, id, place.serial);
}

/* The serial at which the group had the file, or 0 if it is news. */
static json_int_t find_place(const struct agreement *agreement)
{
    if (is_goal(agreement))
        return agreement->serial;
    if (proposal.insists)
        return 0;
    json_int_t serial = find_id(agreement, proposal.id);
    /* A file that moves no key may be news again, to give the group this release's defaults. */
    bool moves = placement_routing_id(proposal.pools, false) !=
                 placement_routing_id(agreement->pools, false);
    for (size_t i = 0; moves && !serial && i < FORMER_IDS; i++)
        serial = find_id(agreement, proposal.former_ids[i]);
    return serial;
}

bool proposal_is_settled(const struct agreement *agreement)
{
    return proposal.settled && proposal.place.founded == agreement->founded;
}

bool proposal_is_news(const struct agreement *agreement)
{
    return agreement->founded && !proposal_is_settled(agreement) && find_place(agreement) == 0;
}

void proposal_insist(void)
{
    proposal.insists = true;
    proposal.settled = false;
}

void proposal_settle(const struct agreement *agreement)
{
    proposal.place = (struct place){agreement->founded, find_place(agreement), proposal.id};
    proposal.settled = true;
    proposal.insists = false;
}

bool proposal_is_passed_over(const struct agreement *agreement)
{
    return !proposal_is_news(agreement) && !is_goal(agreement);
}

/* The leader alone follows a name that the group has already, since resolvers disagree. */
static void keep_discovered(json_t *pool, const json_t *goal)
{
    for (size_t i = 0; i < json_array_size(goal); i++) {
        const json_t *known = json_array_get(goal, i);
        if (json_equal(json_object_get(known, "discover"), json_object_get(pool, "discover")))
            json_object_set(pool, "discovered", json_object_get(known, "discovered"));
    }
}

json_t *proposal_draft(const struct agreement *agreement)
{
    json_t *pools = json_deep_copy(proposal.pools);
    for (size_t i = 0; i < json_array_size(pools); i++)
        keep_discovered(json_array_get(pools, i), agreement->pools);
    return pools;
}

json_t *proposal_pack(void)
{
    return json_pack("{s:I, s:I, s:s}", "founded", proposal.place.founded, "serial",
                     proposal.place.serial, "file", proposal.place.file.text);
}

bool proposal_unpack(json_t *packed)
{
    const char *file;
    if (json_unpack(packed, "{s:I, s:I, s:s}", "founded", &proposal.place.founded, "serial",
                    &proposal.place.serial, "file", &file) != 0)
        return false;
    snprintf(proposal.place.file.text, sizeof proposal.place.file.text, "%s", file);
    return true;
}
