#include "group/leadership.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/log.h"
#include "group/former.h"
#include "group/member.h"
#include "group/pools.h"
#include "group/proposal.h"
#include "group/session.h"
#include "group/wish.h"
#include "map/maps.h"
#include "placement/gains.h"

enum { LISTED_MAX = 20 };

#define INTERVAL (200 * MILLISECOND)

/* After an outage of etcd every lease may end at once, and the members need this long to return. */
#define ABSENTEE_PATIENCE (LEASE / 2)

static struct leader {
    const struct group_host *host;
    struct attempt writing;
    struct attempt notice;
    uint64_t leads_since;   /* or 0 */
    uint64_t blocked_since; /* by proxies that are no members; or 0 */
    uint64_t due;
} leader;

void leadership_start(const struct group_host *host)
{
    leader = (struct leader){.host = host};
}

static void add(json_t *awaited, const char *name, const char *cause)
{
    if (json_array_size(awaited) < LISTED_MAX)
        json_array_append_new(awaited, json_pack("{s:s, s:s}", "name", name, "cause", cause));
}

json_t *leadership_describe_waits(const struct snapshot *snapshot)
{
    json_t *by_name = json_object();
    json_t *awaited = json_array();
    for (size_t i = 0; i < snapshot->wanted->pool_count; i++) {
        struct waits waits = maps_report(snapshot, &snapshot->wanted->pools[i]).status.waits;
        for (struct wait *wait = waits.list; wait < waits.list + MIN(waits.count, WAITS_MAX);
             wait++)
            if (wait->is_proxy && !json_object_get(by_name, wait->name) &&
                json_object_set_new(by_name, wait->name, json_true()) == 0)
                add(awaited, wait->name, "it wants another placement: it may be cut off from etcd");
    }
    json_decref(by_name);
    return awaited;
}

/* Fills `awaited` with the members that cannot follow. Returns whether all want the agreement. */
static bool poll_members(json_t *awaited)
{
    bool all_follow = true;
    json_t *members = session_list("members/");
    const char *name;
    json_t *member;
    json_object_foreach (members, name, member) {
        const char *problem = json_string_value(json_object_get(member, "problem"));
        if (problem)
            add(awaited, name, problem);
        all_follow &= !problem && json_integer_value(json_object_get(member, "change")) ==
                                      member_agreement()->change;
    }
    return all_follow;
}

static json_t *make_notice(json_t *awaited)
{
    return json_pack("{s:s, s:I, s:o}", "name", session_name(), "members",
                     (json_int_t)json_object_size(session_list("members/")), "waiting_for",
                     awaited);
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
        bool *gains = xcalloc(pool->member_count + 1, sizeof *gains);
        routing_find_gains(snapshot_routing(snapshot), wanted, pool, gains);
        for (size_t i = 0; i < pool->member_count; i++)
            found |= gains[i] && pool->members[i].server->down;
        free(gains);
    }
    return found;
}

/* A proxy that etcd has dropped cannot hear of the change, but it follows the maps. */
static void override_absentees(bool all_follow)
{
    const struct snapshot *snapshot = leader.host->snapshot();
    json_t *waits = leadership_describe_waits(snapshot);
    const char *name = json_string_value(json_object_get(json_array_get(waits, 0), "name"));
    if (!all_follow || maps_are_in_force(snapshot))
        leader.blocked_since = 0;
    else if (name && !leader.blocked_since)
        leader.blocked_since = clock_now();
    if (name && leader.blocked_since && clock_now() >= leader.blocked_since + ABSENTEE_PATIENCE) {
        leader.blocked_since = 0;
        if (!has_dead_gainer(snapshot)) {
            log_warning("group %s: the change goes on without %s, which etcd does not list",
                        identity.group, name);
            wish_force();
        }
    }
    json_decref(waits);
}

static int by_text(const void *left, const void *right)
{
    return strcmp(((const struct address *)left)->text, ((const struct address *)right)->text);
}

static bool is_listed(const json_t *pool, const char *address)
{
    const json_t *servers = json_object_get(pool, "servers");
    for (size_t i = 0; i < json_array_size(servers); i++)
        if (strcmp(json_string_value(json_object_get(json_array_get(servers, i), "address")),
                   address) == 0)
            return true;
    return false;
}

/*
 * A lookup that finds nothing changes nothing. One from before this member led could be older than
 * the last leader's, and would undo its change.
 */
static void rediscover(json_t *pool)
{
    struct address name;
    if (address_parse(&name, json_string_value(json_object_get(pool, "discover"))))
        return;
    bool has_servers = json_array_size(json_object_get(pool, "discovered")) > 0;
    struct discovery found = leader.host->discover(&name, has_servers ? leader.leads_since : 0);
    if (found.count > 0) {
        qsort(found.addresses, found.count, sizeof *found.addresses, by_text);
        json_t *addresses = json_array();
        for (size_t i = 0; i < found.count; i++)
            if (!is_listed(pool, found.addresses[i].text))
                json_array_append_new(addresses, json_string(found.addresses[i].text));
        json_object_set_new(pool, "discovered", addresses);
    }
    free(found.addresses);
}

static void follow_dns(const struct agreement *agreement)
{
    json_t *pools = json_array();
    for (size_t i = 0; i < json_array_size(agreement->pools); i++) {
        json_array_append_new(pools, json_copy(json_array_get(agreement->pools, i)));
        rediscover(json_array_get(pools, i));
    }
    if (!json_equal(pools, agreement->pools))
        session_swap("placement", agreement_next(agreement, pools, false), 0, &leader.writing);
    json_decref(pools);
}

static void lead(void)
{
    json_t *awaited = json_array();
    override_absentees(poll_members(awaited));
    json_t *notice = make_notice(awaited);
    if (attempt_is_due(&leader.notice) &&
        !json_equal(notice, session_get("placement/leader").value))
        session_swap("placement/leader", json_incref(notice), session_lease(), &leader.notice);
    json_decref(notice);
    const struct agreement *agreement = member_agreement();
    if (attempt_is_due(&leader.writing) && agreement->origin && wish_has_arrived())
        session_swap("placement", agreement_arrive(agreement), 0, &leader.writing);
    if (attempt_is_due(&leader.writing))
        follow_dns(agreement);
}

/* Only a leader of release 0.2.0 can serve that release's members, so this one stands aside. */
static void convert(const struct agreement *agreement, bool leads)
{
    if (leads && attempt_is_due(&leader.notice))
        session_swap("placement/leader", NULL, 0, &leader.notice);
    if (!session_sees_all() || !attempt_is_due(&leader.writing) || former_has_members() ||
        !former_is_taken_over(leader.host->snapshot()))
        return;
    json_t *pools = pools_to_share(former_goal(agreement->former), proposal_file()->config);
    session_swap("placement", agreement_next(agreement, pools, false), 0, &leader.writing);
    json_decref(pools);
}

void leadership_tend(void)
{
    const struct agreement *agreement = member_agreement();
    const json_t *notice = session_get("placement/leader").value;
    const char *name = json_string_value(json_object_get(notice, "name"));
    bool leads = name && strcmp(name, session_name()) == 0;
    session_watch_all(leads || agreement->former);
    if (!leads)
        leader.leads_since = 0;
    if (!leads || !member_is_in_touch())
        leader.blocked_since = 0;
    if (!member_is_in_touch())
        return;
    if (agreement->former) {
        convert(agreement, leads);
    } else if (!name) {
        /* A value that names nobody was not written by a member, and no lease will remove it. */
        if (attempt_is_due(&leader.notice))
            session_swap("placement/leader", make_notice(json_array()), session_lease(),
                         &leader.notice);
    } else if (leads && session_sees_all()) {
        leader.leads_since = leader.leads_since ? leader.leads_since : clock_now();
        former_remove_keys();
        if (clock_now() >= leader.due) {
            leader.due = clock_now() + INTERVAL;
            lead();
        }
    }
}
