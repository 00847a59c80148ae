#include "group/proposal.h"

#include <stdio.h>
#include <string.h>

/* A place in one group's list of files. */
struct place {
    json_int_t founded;
    json_int_t serial;
    struct placement_id file;
};

static struct proposal {
    json_t *file;
    struct placement_id id;
    bool settled;
    struct place place;
} proposal;

void proposal_offer(json_t *placement)
{
    agreement_set(&proposal.file, placement);
    proposal.id = placement_file_id(placement);
    proposal.settled = false;
}

void proposal_stop(void)
{
    json_decref(proposal.file);
    proposal = (struct proposal){0};
}

json_t *proposal_file(void)
{
    return proposal.file;
}

static bool is_file(struct placement_id id)
{
    return strcmp(id.text, proposal.id.text) == 0;
}

static bool is_goal(const struct agreement *agreement)
{
    return is_file(placement_file_id(agreement_goal(agreement)));
}

/* The serial at which the group had the file, or 0 if it is news. */
static json_int_t find_place(const struct agreement *agreement)
{
    struct place place =
        proposal.place.founded == agreement->founded ? proposal.place : (struct place){0};
    if (is_goal(agreement))
        return agreement->serial;
    if (is_file(place.file))
        return place.serial;
    return agreement_proposed_after(agreement, proposal.id, place.serial);
}

bool proposal_is_settled(const struct agreement *agreement)
{
    return proposal.settled && proposal.place.founded == agreement->founded;
}

bool proposal_is_news(const struct agreement *agreement)
{
    return agreement->founded && !proposal_is_settled(agreement) && find_place(agreement) == 0;
}

void proposal_settle(const struct agreement *agreement)
{
    proposal.place = (struct place){agreement->founded, find_place(agreement), proposal.id};
    proposal.settled = true;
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

struct agreement proposal_draft(const struct agreement *agreement)
{
    struct agreement draft = agreement_draft(agreement);
    json_t *placement = json_deep_copy(proposal.file);
    for (size_t i = 0; i < json_array_size(placement); i++)
        keep_discovered(json_array_get(placement, i), agreement_goal(agreement));
    agreement_propose(&draft, placement);
    agreement_tidy(&draft);
    json_decref(placement);
    return draft;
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
