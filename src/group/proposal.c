#include "group/proposal.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/json.h"
#include "group/old_group.h"

/* A place in one group's list of files. */
struct place {
    json_int_t founded;
    json_int_t serial;
    uint64_t file_id;
};

static struct proposal {
    struct layout *file;
    json_t *pools;
    uint64_t id;
    uint64_t old_ids[OLD_FILE_IDS];
    bool settled;
    struct place place;
} proposal;

void proposal_set_file(struct layout *file, bool was_read)
{
    layout_retain(file);
    layout_release(proposal.file);
    proposal.file = file;
    json_t *all = placement_of(file);
    json_decref(proposal.pools);
    proposal.pools = placement_without_mirrors(all, file->config);
    proposal.id = placement_file_id(proposal.pools);
    old_group_file_ids(all, proposal.old_ids);
    json_decref(all);
    if (was_read)
        proposal.settled = false;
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

static json_int_t find_id(const struct agreement *agreement, uint64_t id)
{
    struct place place =
        proposal.place.founded == agreement->founded ? proposal.place : (struct place){0};
    return place.file_id == id ? place.serial
                               : agreement_proposed_after(agreement, id, place.serial);
}

/* The serial at which the group had the file, or 0 if it is news. */
static json_int_t find_place(const struct agreement *agreement)
{
    if (placement_file_id(agreement->pools) == proposal.id)
        return agreement->serial;
    json_int_t serial = find_id(agreement, proposal.id);
    /* A file that moves no key may be news again, to give the group this release's defaults. */
    bool moves = placement_routing_id(proposal.pools, false) !=
                 placement_routing_id(agreement->pools, false);
    for (size_t i = 0; moves && !serial && i < OLD_FILE_IDS; i++)
        serial = find_id(agreement, proposal.old_ids[i]);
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

void proposal_insist(const struct agreement *agreement)
{
    proposal.place = (struct place){agreement->founded, agreement->serial, 0};
    proposal.settled = false;
}

void proposal_settle(const struct agreement *agreement)
{
    proposal.place = (struct place){agreement->founded, find_place(agreement), proposal.id};
    proposal.settled = true;
}

bool proposal_is_passed_over(const struct agreement *agreement)
{
    return !proposal_is_news(agreement) && placement_file_id(agreement->pools) != proposal.id;
}

/* The leader alone follows a `discover` name that the group has, since resolvers disagree. */
json_t *proposal_draft(const struct agreement *agreement)
{
    json_t *pools = json_deep_copy(proposal.pools);
    FOR_EACH_ELEMENT (pool, pools)
        FOR_EACH_ELEMENT (known, agreement->pools)
            if (strcmp(text_in(known, "discover"), text_in(pool, "discover")) == 0)
                json_object_set(pool, "discovered", json_object_get(known, "discovered"));
    return pools;
}

json_t *proposal_pack(void)
{
    return json_pack("{s:I, s:I, s:o}", "founded", proposal.place.founded, "serial",
                     proposal.place.serial, "file",
                     json_sprintf("%016" PRIx64, proposal.place.file_id));
}

bool proposal_unpack(json_t *packed)
{
    proposal.place = (struct place){integer_in(packed, "founded"), integer_in(packed, "serial"),
                                    strtoull(words_in(packed, "file"), NULL, 16)};
    return json_is_object(packed);
}
