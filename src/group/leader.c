#include "group/leader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "base/log.h"
#include "group/change.h"
#include "group/collector.h"
#include "group/detour.h"
#include "group/marks.h"
#include "group/member.h"
#include "group/roster.h"
#include "group/routing.h"
#include "group/session.h"
#include "group/txn.h"

/* How long a step waits for the leader's own tokens, and how long before the wait is published. */
#define TOKEN_PATIENCE SECOND
#define NOTICE_DELAY (500 * MILLISECOND)
#define DISCOVER_INTERVAL (200 * MILLISECOND)

static struct leader {
    const struct group_host *host;
    struct attempt election;
    struct attempt writing;
    struct attempt notice;
    uint64_t leads_since; /* or 0 */
    json_int_t step;
    uint64_t step_seen_at;
    uint64_t discover_at;
    uint64_t notice_at;
} leader;

void leader_start(const struct group_host *host)
{
    leader = (struct leader){.host = host};
}

void leader_stop(void)
{
    roster_forget();
    collector_forget();
}

static json_t *make_notice(json_t *awaited)
{
    return json_pack("{s:s, s:I, s:o, s:[]}", "name", session_name(), "members",
                     (json_int_t)roster_size(), "waiting_for", awaited, "disagreeing");
}

bool leader_elect(void)
{
    struct shared_key key = session_get("placement/leader");
    const char *name = json_string_value(json_object_get(key.value, "name"));
    bool leads = name && strcmp(name, session_name()) == 0;
    session_watch_all(leads);
    if (!leads) {
        leader.leads_since = 0;
        roster_forget();
    } else if (!leader.leads_since) {
        leader.leads_since = clock_now();
    }
    if (!leads || !session_sees_all())
        collector_forget();
    /* A value that names nobody was not written by a member, and no lease will remove it. */
    if (!name && member_agreed_revision() && attempt_is_due(&leader.election)) {
        struct txn *txn = txn_new();
        txn_expect(txn, key.revision, "placement/leader");
        txn_put(txn, make_notice(json_array()), session_lease(), "placement/leader");
        txn_send(txn, &leader.election);
    }
    return leads && session_sees_all();
}

/* Copies in the tokens that this member has settled or retired. Returns whether any is still due.
 */
static bool share_tokens(struct agreement *draft)
{
    bool awaits_token = false;
    for (size_t i = 0; i < json_array_size(draft->marks); i++) {
        json_t *mark = json_array_get(draft->marks, i);
        const char *address;
        json_t *shared;
        void *next;
        json_object_foreach_safe(mark_tokens(mark), next, address, shared)
        {
            uint64_t token = routing_token(mark_id(mark), address);
            if (token == 0)
                json_object_del(mark_tokens(mark), address);
            else if (json_is_null(shared) && token != WATERMARK_PENDING)
                json_object_set_new(mark_tokens(mark), address, json_sprintf("%" PRIu64, token));
            else
                awaits_token |= i == 0 && json_is_null(shared);
        }
    }
    return awaits_token;
}

static bool has_finished_moving(const struct agreement *agreement, const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (handover_needs_servers(&snapshot->handovers[i], clock_now()))
            return false;
    return agreement->stage == GROUP_MOVING;
}

static void begin_change(struct agreement *draft, const struct snapshot *snapshot)
{
    const char *previous_owner = detour_find_previous_owner(draft);
    if (previous_owner) {
        log_warning("group %s: no more hand-over, since server %s passes to another pool: the keys "
                    "that have yet to move will miss",
                    member_config()->group, previous_owner);
        change_advance(draft);
        return;
    }
    json_t *goal = json_incref(draft->wanted);
    json_t *next = detour_next(draft);
    bool is_detour = !json_equal(next, agreement_goal(draft));
    if (is_detour)
        agreement_want(draft, next);
    change_begin(draft, snapshot, routing_preview(next, member_config()));
    if (is_detour)
        agreement_set(&draft->wanted, json_incref(goal));
    json_decref(next);
    json_decref(goal);
}

/* Whether a later proposal waits behind a placement that some member cannot learn. */
static bool is_superseded(const struct agreement *draft)
{
    if (draft->stage != GROUP_LEARNING || json_is_null(draft->wanted) || !roster_has_problem())
        return false;
    json_t *next = detour_next(draft);
    bool differs = !json_equal(next, agreement_placement(draft, json_array_get(draft->others, 0)));
    json_decref(next);
    return differs;
}

/* Returns whether the draft has taken a step, which holds only while the members stay as they are.
 */
static bool take_step(struct agreement *draft, bool awaits_token)
{
    const struct snapshot *snapshot = member_snapshot();
    json_t *wanted = agreement_placement(draft, draft->wanted);
    bool has_finished = has_finished_moving(draft, snapshot);
    if (draft->stage == GROUP_SWITCHING || draft->stage == GROUP_DELETING || has_finished) {
        change_advance(draft);
    } else if (draft->stage == GROUP_LEARNING) {
        if (awaits_token && clock_now() < leader.step_seen_at + TOKEN_PATIENCE)
            return false;
        change_advance(draft);
        routing_preview(NULL, NULL);
    } else if (wanted && routing_has_names(wanted)) {
        begin_change(draft, snapshot);
    } else {
        return false;
    }
    return true;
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

static void follow_dns(struct agreement *draft, bool is_due)
{
    const struct layout *layout = member_snapshot()->layout;
    bool discovers = false;
    for (size_t i = 0; i < layout->pool_count; i++)
        discovers |= layout->pools[i].config->discover != NULL;
    if (!is_due || !discovers || !json_is_null(draft->wanted) || draft->stage == GROUP_LEARNING)
        return;
    json_t *placement = json_deep_copy(agreement_goal(draft));
    for (size_t i = 0; i < json_array_size(placement); i++)
        rediscover(json_array_get(placement, i));
    if (!json_equal(placement, agreement_goal(draft)))
        agreement_want(draft, placement);
    json_decref(placement);
}

static void write_agreement(int64_t revision, bool all_have_arrived)
{
    const struct agreement *agreement = member_agreement();
    struct agreement draft = agreement_draft(agreement);
    struct txn *txn = txn_new();
    bool awaits_token = share_tokens(&draft);
    collector_distrust(&draft, member_snapshot(), txn);

    bool is_stuck = !all_have_arrived && is_superseded(&draft);
    bool stepped = is_stuck || (all_have_arrived && take_step(&draft, awaits_token));
    if (is_stuck)
        change_abandon(&draft);
    if (stepped)
        txn_expect_unchanged(txn, "members/");
    bool dns_is_due = clock_now() >= leader.discover_at;
    if (dns_is_due)
        leader.discover_at = clock_now() + DISCOVER_INTERVAL;
    follow_dns(&draft, dns_is_due);

    /* While members are learning, the tokens go out with the next step. */
    bool has_news = !json_equal(draft.marks, agreement->marks) &&
                    (draft.stage != GROUP_LEARNING || !txn_is_empty(txn));
    if (stepped || has_news || !json_equal(draft.wanted, agreement->wanted)) {
        marks_tidy(&draft);
        txn_expect(txn, revision, "placement");
        txn_put(txn, agreement_write(&draft), 0, "placement");
    }
    txn_send(txn, &leader.writing);
    agreement_free(&draft);
}

/* Every member gets each notice, so they are few. */
static void give_notice(json_t *awaited)
{
    const struct agreement *agreement = member_agreement();
    bool is_waiting = (agreement->stage != GROUP_STABLE || !json_is_null(agreement->wanted)) &&
                      clock_now() >= leader.step_seen_at + NOTICE_DELAY;
    json_t *notice = make_notice(is_waiting ? json_incref(awaited) : json_array());
    json_object_set_new(notice, "disagreeing", roster_disagreeing());
    struct shared_key key = session_get("placement/leader");
    if (json_equal(notice, key.value) || !attempt_is_due(&leader.notice) ||
        clock_now() < leader.notice_at) {
        json_decref(notice);
        return;
    }
    if (is_waiting && json_array_size(awaited) > 0) {
        const json_t *first = json_array_get(awaited, 0);
        log_limited("group %s: a change waits for %s: %s", member_config()->group,
                    json_string_value(json_object_get(first, "name")),
                    json_string_value(json_object_get(first, "cause")));
    }
    leader.notice_at = clock_now() + NOTICE_DELAY;
    struct txn *txn = txn_new();
    txn_expect(txn, key.revision, "placement/leader");
    txn_put(txn, notice, session_lease(), "placement/leader");
    txn_send(txn, &leader.notice);
}

void leader_tend(void)
{
    const struct agreement *agreement = member_agreement();
    if (leader.step != agreement->step) {
        leader.step = agreement->step;
        leader.step_seen_at = clock_now();
    }
    json_t *awaited = roster_awaited(agreement->step);
    int64_t revision = member_agreed_revision();
    if (revision && attempt_is_due(&leader.writing))
        write_agreement(revision, json_array_size(awaited) == 0);
    give_notice(awaited);
    json_decref(awaited);
    roster_clear_seats();
    collector_tend();
}
