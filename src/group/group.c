#include "group/group.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/timer.h"
#include "group/former.h"
#include "group/leadership.h"
#include "group/member.h"
#include "group/proposal.h"
#include "group/session.h"
#include "group/wish.h"
#include "map/maps.h"
#include "placement/fingerprint.h"

#define TICK (100 * MILLISECOND)
#define START_PATIENCE (500 * MILLISECOND)
#define OUTCOME_PATIENCE (5 * SECOND)
#define ROSTER_PATIENCE (2 * SECOND)
#define GOODBYE_PATIENCE SECOND

struct waiter {
    group_callback *done;
    void *context;
    bool wants_members;
    uint64_t until;
    LIST_ENTRY(waiter) entry;
};

static struct group {
    const struct group_host *host;
    struct event_base *base;
    struct event *tick; /* NULL outside a group */
    LIST_HEAD(, waiter) waiters;
    bool is_outdated; /* what it says of itself */
    bool file_differs;
    bool fetching;
    bool leaving;
    bool has_left;
} group;

bool group_is_on(void)
{
    return group.tick != NULL;
}

static void poke(void)
{
    timer_set(group.tick, 0);
}

static const char *problem(void)
{
    return member_refusal() ? member_refusal() : wish_lack();
}

/* Of the first map that has a change under way. */
static enum map_stage find_stage(const struct snapshot *snapshot)
{
    enum map_stage stage = MAP_STABLE;
    for (size_t i = 0; stage == MAP_STABLE && i < snapshot->wanted->pool_count; i++)
        stage = maps_report(snapshot, &snapshot->wanted->pools[i]).stage;
    return stage;
}

/* The leader knows more of a member than the maps do. */
static json_t *describe_awaited(const json_t *notice)
{
    const struct snapshot *snapshot = group.host->snapshot();
    const json_t *awaited = json_object_get(notice, "waiting_for");
    if (member_agreement()->former)
        return former_describe_members();
    return json_array_size(awaited) > 0 && !maps_are_in_force(snapshot)
               ? json_deep_copy(awaited)
               : leadership_describe_waits(snapshot);
}

/* Error texts come from other programs, and need not be UTF-8. */
static json_t *text_or_null(const char *text)
{
    json_t *string = text ? json_string(text) : json_null();
    return string ? string : json_string("(not UTF-8)");
}

json_t *group_status(void)
{
    clock_refresh();
    const struct agreement *agreement = member_agreement();
    const json_t *notice = session_is_current() ? session_get("placement/leader").value : NULL;
    const struct snapshot *snapshot = group.host->snapshot();
    enum map_stage stage = find_stage(snapshot);
    bool has_proposal = proposal_is_news(agreement) ||
                        (agreement->origin && !wish_has_arrived() && stage != MAP_LEARNING);
    return json_pack("{s:o, s:s, s:b, s:o, s:s?, s:I, s:I, s:s, s:b, s:o, s:b, s:o}", "group",
                     text_or_null(identity.group), "name", session_name(), "connected",
                     session_is_current(), "etcd_error", text_or_null(session_trouble()), "leader",
                     json_string_value(json_object_get(notice, "name")), "member_count",
                     json_integer_value(json_object_get(notice, "members")), "change",
                     agreement->change, "stage", map_stage_names[stage], "proposal_waits",
                     has_proposal, "waiting_for", describe_awaited(notice), "file_differs",
                     group.file_differs, "problem", text_or_null(problem()));
}

/* Takes over `value`. */
static void answer(struct waiter *waiter, const char *field, json_t *value)
{
    json_t *status = group_status();
    json_object_set_new(status, field, value);
    LIST_REMOVE(waiter, entry);
    waiter->done(status, waiter->context);
    json_decref(status);
    free(waiter);
}

/* NULL while the group is still at it. */
static const char *outcome(void)
{
    if (wish_is_own() && !former_has_members())
        return maps_are_in_force(group.host->snapshot()) ? "applied" : NULL;
    if (!proposal_is_settled(member_agreement()))
        return NULL;
    return group.file_differs ? "file_differs" : wish_has_arrived() ? "applied" : NULL;
}

static void answer_those_due(uint64_t now)
{
    for (struct waiter *waiter = LIST_FIRST(&group.waiters), *next; waiter; waiter = next) {
        next = LIST_NEXT(waiter, entry);
        if (waiter->wants_members && now >= waiter->until)
            answer(waiter, "members", json_array());
        else if (!waiter->wants_members && (outcome() || now >= waiter->until))
            answer(waiter, "outcome", json_string(outcome() ? outcome() : "waiting"));
    }
}

void group_answer_all(void)
{
    answer_those_due(UINT64_MAX);
}

static void add_waiter(group_callback *done, void *context, bool wants_members, uint64_t patience)
{
    struct waiter *waiter = xmalloc(sizeof *waiter);
    *waiter = (struct waiter){.done = done,
                              .context = context,
                              .wants_members = wants_members,
                              .until = clock_refresh() + patience};
    LIST_INSERT_HEAD(&group.waiters, waiter, entry);
    poke();
}

void group_await_outcome(group_callback *done, void *context)
{
    add_waiter(done, context, false, OUTCOME_PATIENCE);
}

static void on_members(const struct etcd_reply *reply, void *context)
{
    (void)context;
    group.fetching = false;
    json_t *members = json_array();
    for (size_t i = 0; i < reply->count; i++) {
        json_t *member = session_parse(&reply->kvs[i]);
        if (json_is_object(member))
            json_array_append(members, member);
        json_decref(member);
    }
    for (struct waiter *waiter = LIST_FIRST(&group.waiters), *next; waiter; waiter = next) {
        next = LIST_NEXT(waiter, entry);
        if (waiter->wants_members)
            answer(waiter, "members", json_incref(members));
    }
    json_decref(members);
}

void group_fetch_members(group_callback *done, void *context)
{
    bool can_ask = session_is_current();
    add_waiter(done, context, true, can_ask ? ROSTER_PATIENCE : 0);
    if (!can_ask || group.fetching)
        return;
    char *prefix = session_key("members/");
    group.fetching = true;
    etcd_range(session_etcd(), prefix, on_members, NULL);
    free(prefix);
}

static void compare_file(const struct agreement *agreement)
{
    bool differs = agreement->founded && !wish_is_own() && proposal_is_passed_over(agreement);
    if (differs && !group.file_differs)
        log_warning("group %s: this proxy's file differs from the group's placement, which stays. "
                    "To change the group from here, bring the file up to date, reload, and then "
                    "edit it",
                    identity.group);
    group.file_differs = differs;
}

static json_t *describe_self(const struct agreement *agreement)
{
    json_t *fingerprints = json_object();
    const struct layout *layout = group.host->snapshot()->layout;
    for (size_t i = 0; i < layout->pool_count; i++)
        json_object_set_new(
            fingerprints, layout->pools[i].config->name,
            json_sprintf("%016" PRIx64, layout_pool_fingerprint(layout, &layout->pools[i])));
    /* A leader of release 0.2.0 waits for a member that names no step, and shows this. */
    const char *cause = agreement->former  ? "it runs a later release: upgrade every member"
                        : member_refusal() ? "it refuses the placement in etcd"
                                           : wish_lack();
    return json_pack("{s:i, s:s, s:s, s:o, s:I, s:b, s:s?}", "format", AGREEMENT_FORMAT, "name",
                     session_name(), "version", PACKAGE_VERSION, "fingerprints", fingerprints,
                     "change", agreement->change, "file_differs", group.file_differs, "problem",
                     cause);
}

static void tend(void)
{
    const struct agreement *agreement = member_agreement();
    bool was_own = wish_is_own();
    wish_tend();
    group.is_outdated |= was_own != wish_is_own();
    if (member_is_in_touch() && !proposal_is_settled(agreement) && !proposal_is_news(agreement)) {
        proposal_settle(agreement);
        group.is_outdated = true;
    }
    if (group.is_outdated) {
        group.is_outdated = false;
        wish_review();
        compare_file(agreement);
        session_describe(describe_self(agreement));
    }
    former_take_over(agreement->former, group.host->snapshot());
    member_write();
    leadership_tend();
    answer_those_due(clock_now());
}

static void on_tick(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    clock_refresh();
    timer_set(group.tick, TICK);
    if (group.leaving)
        return;
    group.is_outdated |= member_read();
    if (proposal_file())
        tend();
    session_tend();
}

void group_start(struct event_base *base, const struct config *config,
                 const struct group_host *host)
{
    group = (struct group){
        .host = host, .base = base, .tick = allocated(evtimer_new(base, on_tick, NULL))};
    session_open(base, config, poke);
    member_start(config->group, config->state_dir);
    wish_start(host);
    leadership_start(host);
    poke();
}

/* The tick ends each wait. */
static bool run_loop_once(uint64_t until)
{
    event_base_loop(group.base, EVLOOP_ONCE);
    return clock_refresh() < until;
}

/* Only release 0.2.0 kept a hand-over there, which has to go into the first map. */
void group_await_agreement(void)
{
    uint64_t until = clock_refresh() + START_PATIENCE;
    while (!session_has_tried() && run_loop_once(until))
        continue;
    member_read();
}

void group_offer(struct layout *file, bool force)
{
    const struct agreement *agreement = member_agreement();
    bool is_first = !proposal_file();
    if (!is_first && file->config->etcd_count > 0)
        session_reconfigure(file->config);
    if (is_first && agreement->former)
        former_remember(agreement->former, file->config);
    proposal_offer(file);
    wish_note_file(force);
    group.file_differs = false;
    group.is_outdated = true;
    /* tend() may want something else, and no second snapshot may come before the workers. */
    if (is_first)
        former_take_over(agreement->former, group.host->snapshot());
    else
        tend();
    poke();
}

void group_rediscover(struct layout *file)
{
    proposal_rediscover(file);
    group_note_maps();
}

void group_note_maps(void)
{
    group.is_outdated = true;
    poke();
}

static void on_revoked(const struct etcd_reply *reply, void *context)
{
    (void)reply, (void)context;
    group.has_left = true;
}

void group_stop(void)
{
    if (!group_is_on())
        return;
    group.leaving = true;
    uint64_t until = clock_refresh() + GOODBYE_PATIENCE;
    if (session_lease()) {
        session_revoke(on_revoked);
        while (!group.has_left && run_loop_once(until))
            continue;
    }
    session_close();
    former_stop();
    wish_stop();
    member_stop();
    proposal_stop();
    event_free(group.tick);
    group = (struct group){0};
}
