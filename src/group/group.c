#include "group/group.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/log.h"
#include "base/timer.h"
#include "cluster/bell.h"
#include "group/debts.h"
#include "group/leader.h"
#include "group/member.h"
#include "group/proposal.h"
#include "group/routing.h"
#include "group/session.h"
#include "group/txn.h"

#define TICK (50 * MILLISECOND)
#define BUSY_TICK (5 * MILLISECOND) /* while a step is being taken up, or a start waits */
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
    struct event *bell;
    char *name;
    LIST_HEAD(, waiter) waiters;
    uint64_t busy_since; /* or 0 */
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

static json_t *describe_withheld(void)
{
    json_t *addresses = json_array();
    const struct snapshot *snapshot = member_snapshot();
    for (size_t i = 0; snapshot && i < snapshot->server_count; i++)
        if (snapshot->servers[i]->ledger->withheld)
            json_array_append_new(addresses, json_string(snapshot->servers[i]->address.text));
    return addresses;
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
    json_t *awaited = json_object_get(notice, "waiting_for");
    json_t *disagreeing = json_object_get(notice, "disagreeing");
    bool has_proposal = json_is_string(agreement->wanted) || proposal_is_news(agreement);
    return json_pack("{s:o, s:s, s:b, s:o, s:s?, s:I, s:I, s:s, s:I, s:b, s:o, s:b, s:o, s:o, s:o}",
                     "group", text_or_null(group.name), "name", session_name(), "connected",
                     session_is_current(), "etcd_error", text_or_null(session_trouble()), "leader",
                     json_string_value(json_object_get(notice, "name")), "member_count",
                     json_integer_value(json_object_get(notice, "members")), "change",
                     agreement->change, "stage", group_stage_names[agreement->stage], "step",
                     agreement->step, "proposal_waits", has_proposal, "waiting_for",
                     json_is_array(awaited) ? json_deep_copy(awaited) : json_array(),
                     "file_differs", member_file_differs(), "problem",
                     text_or_null(member_refusal()), "withheld", describe_withheld(), "disagreeing",
                     json_is_array(disagreeing) ? json_deep_copy(disagreeing) : json_array());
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

/* NULL while the group is still at it. Members are on the new owners once they have switched. */
static const char *outcome(void)
{
    const struct agreement *agreement = member_agreement();
    if (!proposal_is_settled(agreement) || !member_agreed_revision())
        return NULL;
    if (member_file_differs())
        return "file_differs";
    bool between = agreement->stage == GROUP_LEARNING || agreement->stage == GROUP_SWITCHING;
    return between || json_is_string(agreement->wanted) ? NULL : "applied";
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

static void on_tick(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    clock_refresh();
    if (group.leaving || !member_config())
        return;
    bool leads = leader_elect();
    member_tend(leads);
    const struct snapshot *snapshot = member_snapshot();
    bool settled = snapshot && group.host->is_settled(snapshot);
    if (snapshot)
        debts_tend(snapshot, settled && member_agreed_revision());
    if (leads && snapshot && session_sees_all())
        leader_tend();
    session_tend();
    answer_those_due(clock_now());
    /* Threads that are slow to follow lack CPU, and asking more often takes it from them. */
    if (settled || !snapshot)
        group.busy_since = 0;
    else if (!group.busy_since)
        group.busy_since = clock_now();
    uint64_t wait = group.busy_since ? (clock_now() - group.busy_since) / 2 : 0;
    timer_set(group.tick, settled ? TICK : MIN(MAX(wait, BUSY_TICK), TICK));
}

static void on_bell(evutil_socket_t fd, short events, void *context)
{
    bell_silence();
    on_tick(fd, events, context);
}

void group_start(struct event_base *base, const struct config *config,
                 const struct group_host *host)
{
    group = (struct group){.host = host,
                           .base = base,
                           .tick = allocated(evtimer_new(base, on_tick, NULL)),
                           .name = xstrdup(config->group)};
    group.bell = allocated(event_new(base, bell_open(), EV_READ | EV_PERSIST, on_bell, NULL));
    event_add(group.bell, NULL);
    session_open(base, config, poke);
    txns_start(poke);
    routing_start(host);
    member_start(host, config->group, config->state_dir);
    leader_start(host);
}

bool group_offer(const struct layout *file)
{
    if (member_config() && file->config->etcd_count > 0)
        session_reconfigure(file->config);
    member_offer(file->config, placement_of(file));
    bool proposes = proposal_is_news(member_agreement());
    if (member_snapshot())
        on_tick(-1, 0, NULL);
    else
        poke();
    return proposes;
}

static void on_revoked(const struct etcd_reply *reply, void *context)
{
    (void)reply, (void)context;
    group.has_left = true;
}

/* The tick does nothing by now, but it ends each wait. */
static bool run_loop_once(uint64_t until)
{
    timer_set(group.tick, TICK);
    event_base_loop(group.base, EVLOOP_ONCE);
    return clock_refresh() < until;
}

/* Without its seat, the member holds up no change. */
static void say_goodbye(void)
{
    static struct attempt attempt;
    uint64_t until = clock_refresh() + GOODBYE_PATIENCE;
    while (session_is_taking_seat() && run_loop_once(until - GOODBYE_PATIENCE / 2))
        continue;
    struct txn *txn = txn_new();
    txn_delete(txn, "seats/%s", session_name());
    debts_bequeath(txn);
    txn_send(txn, &attempt);
    while (attempt.busy && run_loop_once(until))
        continue;
    session_revoke(on_revoked);
    while (!group.has_left && run_loop_once(until))
        continue;
}

void group_stop(void)
{
    if (!group_is_on())
        return;
    group.leaving = true;
    if (session_lease())
        say_goodbye();
    session_close();
    debts_stop();
    leader_stop();
    member_stop();
    routing_stop();
    placement_forget_secrets();
    event_free(group.tick);
    event_free(group.bell);
    bell_close();
    free(group.name);
    group = (struct group){0};
}
