#include "group/wanted.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/log.h"
#include "group/arrival.h"
#include "group/member.h"
#include "group/old_group.h"
#include "group/proposal.h"
#include "group/session.h"
#include "map/maps.h"
#include "map/naming.h"

/* How long a start keeps to what the maps have. */
#define START_PATIENCE (3 * SECOND)

static struct wanted_state {
    const struct group_host *host;
    uint64_t patient_until; /* for etcd, at the start; or 0 */
    uint64_t seeks_until;   /* likewise, for the maps */
    json_t *pools;          /* that the maps were last given */
    bool wants_file;
    bool is_unsure;
    char *lack;
} wanted;

void wanted_start(const struct group_host *host)
{
    uint64_t until = clock_refresh() + START_PATIENCE;
    wanted = (struct wanted_state){
        .host = host, .patient_until = until, .seeks_until = until, .is_unsure = true};
}

void wanted_stop(void)
{
    json_decref(wanted.pools);
    free(wanted.lack);
    wanted = (struct wanted_state){0};
}

static json_t *pools_in_force(void)
{
    const struct snapshot *snapshot = wanted.host->snapshot();
    if (!snapshot)
        return json_incref(proposal_pools());
    json_t *all = placement_of(snapshot->layout);
    json_t *pools = placement_without_mirrors(all, snapshot->layout->config);
    json_decref(all);
    return pools;
}

/* A pool that the maps have already is served with the first pool's settings. */
static char *find_lack(const json_t *goal, const json_t *in_force)
{
    json_t *new_pools = json_array();
    FOR_EACH_ELEMENT (pool, goal)
        if (!naming_has_pool(in_force, naming_name(pool)))
            json_array_append(new_pools, pool);
    char *lack = placement_find_lack(goal, NULL);
    if (!lack)
        lack = placement_find_lack(new_pools, proposal_file()->config);
    json_decref(new_pools);
    return lack;
}

static void note_lack(char *lack)
{
    if (lack && !wanted.lack)
        log_warning("this proxy cannot follow group %s, since %s: add it, and reload",
                    identity.group, lack);
    free(wanted.lack);
    wanted.lack = lack;
}

/* A new pool that only its ports reach has no map to find. */
static json_t *add_port_pools(json_t *origin, const json_t *goal)
{
    json_t *pools = json_copy(origin);
    FOR_EACH_ELEMENT (pool, goal)
        if (flag_in(pool, "port_only") && !naming_has_pool(origin, naming_name(pool)))
            json_array_append(pools, pool);
    return pools;
}

/* A new reference. */
static json_t *choose(void)
{
    const struct agreement *agreement = member_agreement();
    if (wanted.wants_file && !old_group_members().count) {
        note_lack(NULL);
        return json_incref(proposal_pools());
    }
    json_t *in_force = pools_in_force();
    if (!agreement->founded)
        return in_force;
    json_t *goal = !agreement->is_old && proposal_is_news(agreement)
                       ? proposal_draft(agreement)
                       : json_incref(agreement->pools);
    json_t *chosen;
    if (wanted.host->snapshot() && maps_are_known(wanted.host->snapshot()))
        wanted.seeks_until = 0;
    if (wanted.seeks_until) {
        chosen = add_port_pools(agreement->origin ? agreement->origin : agreement->pools, goal);
    } else {
        note_lack(find_lack(goal, in_force));
        chosen = json_incref(wanted.lack ? in_force : goal);
    }
    json_decref(in_force);
    json_decref(goal);
    return chosen;
}

/* A mirror is each proxy's own trial, so it comes from the file. */
static struct layout *build_with_mirrors(json_t *shared, const struct layout *file)
{
    json_t *pools = json_copy(shared);
    json_t *own = placement_of(file);
    FOR_EACH_ELEMENT (pool, own) {
        const struct pool_config *source = config_source_of(file->config, naming_name(pool));
        if (source && naming_has_pool(shared, source->name) &&
            !naming_has_pool(shared, naming_name(pool)))
            json_array_append(pools, pool);
    }
    struct layout *layout = placement_build(pools, file->config);
    json_decref(own);
    json_decref(pools);
    return layout;
}

void wanted_review(bool insists, bool force)
{
    json_t *pools = choose();
    bool is_news = insists || !json_equal(pools, wanted.pools);
    json_decref(wanted.pools);
    wanted.pools = pools;
    if (!is_news)
        return;
    struct layout *layout = build_with_mirrors(pools, proposal_file());
    wanted.host->want(layout, force && !wanted.lack);
    layout_release(layout);
}

void wanted_note_file(bool force)
{
    if (wanted.pools)
        wanted.seeks_until = 0;
    if (wanted.pools && !member_state().is_in_touch)
        wanted.wants_file = true;
    wanted_review(true, force);
}

static void give_up_on_etcd(void)
{
    const char *cause =
        member_state().refusal ? "its placement is refused" : session_state().trouble;
    wanted.wants_file |= !member_agreement()->founded;
    if (wanted.wants_file || member_state().goes_by_state_dir)
        log_warning("group %s: starting without etcd (%s), by the placement in %s", identity.group,
                    cause ? cause : "it takes no writes",
                    wanted.wants_file ? "its file" : "state_dir");
}

/*
 * An edit back looks like an old file, but the maps take a file only if every proxy has it. Without
 * a lease, they may be as old as state_dir. Returns whether it has to choose again.
 */
static bool look_for_edit(void)
{
    const struct snapshot *snapshot = wanted.host->snapshot();
    bool is_in_touch = member_state().is_in_touch;
    wanted.is_unsure |= !is_in_touch;
    if (!wanted.is_unsure || !maps_are_leased(snapshot) || (wanted.wants_file && !is_in_touch))
        return false;
    bool is_edit = arrival_is_left_for(member_agreement(), snapshot, proposal_pools());
    if (!is_in_touch)
        return wanted.wants_file = is_edit;
    if (is_edit)
        proposal_insist(member_agreement());
    wanted.is_unsure = false;
    return true;
}

bool wanted_tick(void)
{
    bool has_news = look_for_edit();
    bool stops_seeking = wanted.seeks_until && clock_now() >= wanted.seeks_until;
    if (stops_seeking)
        wanted.seeks_until = 0;
    if (member_state().is_in_touch && (wanted.patient_until || wanted.wants_file))
        wanted.wants_file = false;
    else if (wanted.patient_until && clock_now() >= wanted.patient_until)
        give_up_on_etcd();
    else
        return stops_seeking || has_news;
    wanted.patient_until = 0;
    return true;
}

bool wanted_has_arrived(void)
{
    const struct snapshot *snapshot = wanted.host->snapshot();
    return maps_are_known(snapshot) && json_equal(wanted.pools, member_agreement()->pools) &&
           maps_are_in_force(snapshot);
}

struct wanted_status wanted_status(void)
{
    return (struct wanted_status){wanted.lack, wanted.wants_file, wanted.is_unsure};
}

void wanted_keep_file(void)
{
    wanted.wants_file = true;
}
