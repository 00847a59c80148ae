#include "group/leadership.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/json.h"
#include "base/log.h"
#include "group/arrival.h"
#include "group/member.h"
#include "group/old_group.h"
#include "group/proposal.h"
#include "group/wanted.h"
#include "map/maps.h"
#include "placement/gains.h"

#define INTERVAL (200 * MILLISECOND)

/* After an outage of etcd every lease may end at once, and the members need this long to return. */
#define ABSENTEE_PATIENCE (SESSION_LEASE_SECONDS * SECOND / 2)

static struct {
    uint64_t leads_since;   /* or 0 */
    uint64_t blocked_since; /* by proxies that are no members; or 0 */
    uint64_t due;
} leader;

struct group_waits leadership_find_waits(const struct snapshot *snapshot)
{
    struct group_waits found = {0};
    for (size_t i = 0; i < snapshot->wanted->pool_count; i++) {
        struct waits waits = maps_report(snapshot, &snapshot->wanted->pools[i]).status.waits;
        for (size_t j = 0; j < MIN(waits.count, WAITS_MAX); j++)
            if (waits.list[j].is_proxy)
                group_waits_add(&found, waits.list[j].name,
                                "it wants another placement: it may be cut off from etcd");
    }
    return found;
}

/* Force would not wait for such a server either. */
static bool has_dead_gainer(const struct snapshot *snapshot)
{
    bool found = false;
    const struct layout *wanted = snapshot->wanted;
    for (const struct pool *pool = wanted->pools; pool < wanted->pools + wanted->pool_count;
         pool++) {
        if (pool->mirror_of)
            continue;
        bool *gains = xcalloc(pool->node_count + 1, sizeof *gains);
        routing_find_gains(snapshot_routing(snapshot), wanted, pool, gains);
        for (size_t i = 0; i < pool->node_count; i++)
            found |= gains[i] && pool->nodes[i].server->down;
        free(gains);
    }
    return found;
}

/* A proxy that etcd has dropped cannot hear of the change, but it follows the maps. */
static void override_absentees(const struct snapshot *snapshot, bool all_follow)
{
    struct group_waits waits = leadership_find_waits(snapshot);
    if (!all_follow || maps_are_in_force(snapshot))
        leader.blocked_since = 0;
    else if (waits.count > 0 && !leader.blocked_since)
        leader.blocked_since = clock_now();
    if (waits.count == 0 || !leader.blocked_since ||
        clock_now() < leader.blocked_since + ABSENTEE_PATIENCE)
        return;
    leader.blocked_since = 0;
    if (!has_dead_gainer(snapshot)) {
        log_warning("group %s: the change goes on without %s, which etcd does not list",
                    identity.group, waits.list[0].name);
        wanted_review(true, true);
    }
}

static int by_text(const void *left, const void *right)
{
    return strcmp(((const struct address *)left)->text, ((const struct address *)right)->text);
}

static bool is_listed(const json_t *pool, const char *address)
{
    FOR_EACH_ELEMENT (server, json_object_get(pool, "servers"))
        if (strcmp(text_in(server, "address"), address) == 0)
            return true;
    return false;
}

/*
 * A lookup that finds nothing changes nothing. One from before this member led could be older than
 * the last leader's, and would undo its change.
 */
static json_t *rediscover(const struct group_host *host, json_t *pool)
{
    struct discover name;
    if (discover_parse(&name, text_in(pool, "discover")))
        return json_incref(pool);
    pool = json_copy(pool);
    bool has_servers = json_array_size(json_object_get(pool, "discovered")) > 0;
    struct discovery found = host->discover(&name, has_servers ? leader.leads_since : 0);
    if (found.count > 0) {
        qsort(found.addresses, found.count, sizeof *found.addresses, by_text);
        json_t *addresses = json_array();
        for (size_t i = 0; i < found.count; i++)
            if (!is_listed(pool, found.addresses[i].text))
                json_array_append_new(addresses, json_string(found.addresses[i].text));
        put(pool, "discovered", addresses);
    }
    free(found.addresses);
    return pool;
}

/* The first step that was noted for a lineage stays, or etcd would get a write for each outage. */
static void note_arrival(const struct snapshot *snapshot, const struct agreement *agreement)
{
    json_t *arrival = arrival_of(snapshot);
    json_object_update_existing(arrival, agreement->arrival);
    if (!json_equal(arrival, agreement->arrival)) {
        struct agreement arrived = *agreement;
        arrived.origin = NULL;
        arrived.arrival = arrival;
        session_swap(AGREEMENT_KEY, agreement_next(&arrived, arrived.pools, false), 0);
    }
    json_decref(arrival);
}

static void update_agreement(const struct group_host *host, const struct agreement *agreement)
{
    json_t *pools = json_array();
    FOR_EACH_ELEMENT (pool, agreement->pools)
        json_array_append_new(pools, rediscover(host, pool));
    if (wanted_has_arrived() && maps_are_leased(host->snapshot()))
        note_arrival(host->snapshot(), agreement);
    if (!json_equal(pools, agreement->pools))
        session_swap(AGREEMENT_KEY, agreement_next(agreement, pools, false), 0);
    json_decref(pools);
}

/* Lists the members in the leader's key. Returns whether they all want the agreement. */
static bool update_leader_key(void)
{
    struct leader_key key = {.name = session_state().name};
    bool all_follow = true;
    for (struct member_key member = {0}; member_key_next(&member); key.member_count++) {
        if (member.problem)
            group_waits_add(&key.waits, member.name, member.problem);
        all_follow &= !member.problem && member.change == member_agreement()->change;
    }
    json_t *value = leader_key_write(&key);
    if (!json_equal(value, session_get(LEADER_KEY).value))
        session_swap(LEADER_KEY, json_incref(value), session_state().lease);
    json_decref(value);
    return all_follow;
}

/* Only a leader of release 0.2.0 can serve that release's members, so this one stands aside. */
static void convert(const struct snapshot *snapshot, const struct agreement *agreement, bool leads)
{
    if (leads) {
        session_swap(LEADER_KEY, NULL, 0);
    } else if (session_state().sees_all && old_group_is_taken_over(snapshot)) {
        json_t *pools = old_group_goal(agreement->value, proposal_file()->config);
        session_swap(AGREEMENT_KEY, agreement_next(agreement, pools, false), 0);
        json_decref(pools);
    }
}

void leadership_tick(const struct group_host *host)
{
    const struct agreement *agreement = member_agreement();
    const char *name = leader_key_read().name;
    bool leads = name && strcmp(name, session_state().name) == 0;
    session_watch_all(leads || agreement->is_old);
    if (!leads)
        leader.leads_since = 0;
    if (!leads || !member_state().is_in_touch)
        leader.blocked_since = 0;
    if (!member_state().is_in_touch)
        return;
    if (agreement->is_old) {
        convert(host->snapshot(), agreement, leads);
    } else if (!name) {
        /* A value that names nobody was not written by a member, and no lease will remove it. */
        update_leader_key();
    } else if (leads && session_state().sees_all && clock_now() >= leader.due) {
        leader.leads_since = leader.leads_since ? leader.leads_since : clock_now();
        leader.due = clock_now() + INTERVAL;
        update_agreement(host, agreement);
        override_absentees(host->snapshot(), update_leader_key());
        old_group_remove_a_key();
    }
}
