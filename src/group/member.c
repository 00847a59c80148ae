#include "group/member.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "cluster/fingerprint.h"
#include "group/absence.h"
#include "group/routing.h"
#include "group/saved.h"
#include "group/session.h"
#include "group/txn.h"

/* How long a start waits for etcd. */
#define START_PATIENCE (3 * SECOND)

static struct member_state {
    const struct group_host *host;
    char *group;
    char *state_dir; /* or NULL */
    uint64_t started_at;
    bool serving;

    struct config *own;
    json_t *file;
    struct placement_id file_id;
    struct placement_id weighed_id; /* of the file when it was last weighed; empty at the start */
    bool file_differs;

    struct agreement agreement;
    json_t *value; /* that etcd last had, or NULL */
    int64_t revision;
    bool in_etcd;          /* that value is `agreement` */
    bool ever_in_etcd;     /* as opposed to from state_dir or the file */
    char *refusal;
    struct attempt attempt;

    const struct snapshot *snapshot;
    bool applied; /* the snapshot is of this agreement and this file */
    bool tried;   /* to make such a snapshot */
    bool sweeps;
    char *lack;
    json_int_t step; /* that it has acknowledged */
} member;

static const char *group_name(void)
{
    return member.group;
}

void member_start(const struct group_host *host, const char *group, const char *state_dir)
{
    member = (struct member_state){.host = host,
                                   .group = xstrdup(group),
                                   .state_dir = state_dir ? xstrdup(state_dir) : NULL,
                                   .started_at = clock_refresh()};
}

void member_stop(void)
{
    absence_stop();
    config_release(member.own);
    json_decref(member.file);
    json_decref(member.value);
    agreement_free(&member.agreement);
    free(member.group);
    free(member.state_dir);
    free(member.refusal);
    free(member.lack);
    member = (struct member_state){0};
}

void member_offer(struct config *own, json_t *placement)
{
    config_release(member.own);
    member.own = config_retain(own);
    agreement_set(&member.file, placement);
    member.file_id = placement_file_id(placement);
    member.applied = member.tried = member.file_differs = false;
}

static void adopt(struct agreement agreement)
{
    agreement_free(&member.agreement);
    member.agreement = agreement;
    member.applied = member.tried = false;
}

/* For a start without etcd, and for a group that etcd does not know. Says where it came from. */
static const char *fall_back(void)
{
    struct agreement saved;
    bool found = member.state_dir && saved_load(member.state_dir, group_name(), &saved);
    adopt(found ? saved : agreement_found(member.file));
    return found ? "the placement in state_dir" : "the placement in its file";
}

static void read_agreement(struct shared_key key)
{
    struct agreement read = {0};
    bool is_news = !json_equal(key.value, member.value) && (key.value || member.value);
    member.revision = key.revision;
    agreement_set(&member.value, json_incref(key.value));
    if (!is_news)
        return;
    member.in_etcd = false;
    free(member.refusal);
    member.refusal = key.value ? agreement_read(&read, key.value) : NULL;
    if (member.refusal) {
        log_error("group %s: refusing the placement in etcd, so the last good one stays: %s",
                  group_name(), member.refusal);
    } else if (member.ever_in_etcd && read.serial < member.agreement.serial) {
        log_warning("group %s: etcd has lost the placement, so this proxy puts it back",
                    group_name());
        agreement_free(&read);
        session_rejoin();
    } else if (key.value) {
        member.in_etcd = member.ever_in_etcd = true;
        adopt(read);
    }
}

/* etcd has lost the members too. An empty seat holds up changes until they have had time to return. */
static void put_back(void)
{
    if (!member.agreement.founded)
        fall_back();
    struct txn *txn = txn_new();
    txn_expect(txn, member.revision, "placement");
    txn_put(txn, agreement_write(&member.agreement), 0, "placement");
    if (member.ever_in_etcd || member.agreement.serial > 1)
        txn_put(txn, json_object(), 0, "seats/whoever-was-here-before");
    txn_send(txn, &member.attempt);
}

static bool is_goal(struct placement_id file_id)
{
    return strcmp(placement_file_id(agreement_goal(&member.agreement)).text, file_id.text) == 0;
}

bool member_has_proposed(void)
{
    return strcmp(member.weighed_id.text, member.file_id.text) == 0;
}

/*
 * A file that the group has had since this proxy's last one is only arriving late. One that it had
 * before that is an edit back. At the start there is no last one, so only a new file counts.
 */
bool member_would_propose(void)
{
    if (member_has_proposed() || !member.agreement.founded || is_goal(member.file_id))
        return false;
    json_int_t proposed_at = agreement_proposed_at(&member.agreement, member.file_id);
    return proposed_at == 0 ||
           proposed_at < agreement_proposed_at(&member.agreement, member.weighed_id);
}

/* The leader alone follows a name that the group has already, since resolvers disagree. */
static json_t *file_with_groups_discoveries(void)
{
    json_t *placement = json_deep_copy(member.file);
    const json_t *goal = agreement_goal(&member.agreement);
    for (size_t i = 0; i < json_array_size(placement); i++) {
        json_t *pool = json_array_get(placement, i);
        for (size_t j = 0; j < json_array_size(goal); j++) {
            const json_t *known = json_array_get(goal, j);
            if (json_equal(json_object_get(known, "discover"), json_object_get(pool, "discover")))
                json_object_set(pool, "discovered", json_object_get(known, "discovered"));
        }
    }
    return placement;
}

static void propose(void)
{
    if (!member_would_propose()) {
        member.weighed_id = member.file_id;
        return;
    }
    struct agreement draft = agreement_draft(&member.agreement);
    json_t *placement = file_with_groups_discoveries();
    agreement_propose(&draft, placement);
    agreement_tidy(&draft);
    struct txn *txn = txn_new();
    txn_expect(txn, member.revision, "placement");
    txn_put(txn, agreement_write(&draft), 0, "placement");
    txn_send(txn, &member.attempt);
    json_decref(placement);
    agreement_free(&draft);
}

static void compare_file(void)
{
    bool differs = !member_would_propose() && !is_goal(member.file_id);
    if (differs && !member.file_differs)
        log_warning("group %s: this proxy's file differs from the group's placement, which stays. "
                    "To change the group from here, bring the file up to date, reload, and then edit "
                    "it",
                    group_name());
    member.file_differs = differs;
}

/* The first thing that this proxy's file lacks, of a placement that it is to route by. */
static char *find_lack(bool only_next)
{
    const struct agreement *agreement = &member.agreement;
    char *lack = only_next ? NULL
                           : placement_find_lack(agreement_placement(agreement, agreement->current),
                                                 member.own);
    for (size_t i = 0; !lack && i < (only_next ? 1 : json_array_size(agreement->others)); i++)
        lack = placement_find_lack(
            agreement_placement(agreement, json_array_get(agreement->others, i)), member.own);
    return lack;
}

static bool has_names(void)
{
    const struct agreement *agreement = &member.agreement;
    bool ready = routing_has_names(agreement_placement(agreement, agreement->current));
    for (size_t i = 0; i < json_array_size(agreement->others); i++)
        ready &=
            routing_has_names(agreement_placement(agreement, json_array_get(agreement->others, i)));
    return ready;
}

static void apply(void)
{
    const struct agreement *agreement = &member.agreement;
    member.tried = true;
    free(member.lack);
    member.lack = agreement->stage == GROUP_LEARNING ? find_lack(true) : NULL;
    if (member.state_dir && member.in_etcd)
        saved_store(member.state_dir, group_name(), agreement);
    absence_prepare(agreement, member.snapshot);
    const struct snapshot *snapshot =
        routing_apply(agreement, member.own, member.lack != NULL, member.sweeps);
    member.applied = snapshot != NULL;
    if (snapshot) {
        member.snapshot = snapshot;
        absence_note_routing(agreement, snapshot);
    } else {
        free(member.lack);
        member.lack = find_lack(false);
    }
    if (member.lack)
        log_warning("group %s: %s, since %s: add it, and reload", group_name(),
                    snapshot ? "a change waits for this proxy"
                             : "this proxy cannot route as the group does",
                    member.lack);
    if (member.in_etcd)
        compare_file();
}

static json_t *describe(void)
{
    json_t *fingerprints = json_object();
    const struct layout *layout = member.snapshot ? member.snapshot->layout : NULL;
    for (size_t i = 0; layout && i < layout->pool_count; i++)
        json_object_set_new(
            fingerprints, layout->pools[i].config->name,
            json_sprintf("%016" PRIx64, layout_pool_fingerprint(layout, &layout->pools[i])));
    const char *problem = member.refusal ? "it refuses the placement in etcd" : member.lack;
    return json_pack("{s:i, s:s, s:s, s:o, s:I, s:b, s:s?}", "format", AGREEMENT_FORMAT, "name",
                     session_name(), "version", PACKAGE_VERSION, "fingerprints", fingerprints, "step",
                     member.step, "file_differs", member.file_differs, "problem", problem);
}

static void follow_etcd(void)
{
    struct shared_key key = session_get("placement");
    /* A wiped etcd counts its revisions from 1 again, so the same one may name another value. */
    if (key.revision != member.revision || key.value != member.value)
        read_agreement(key);
    if (!attempt_is_due(&member.attempt) || member.refusal || !session_is_current())
        return;
    if (!member.in_etcd)
        put_back();
    else if (!member_has_proposed())
        propose();
}

void member_tend(bool leads)
{
    if (session_is_current())
        follow_etcd();
    bool waits_for_etcd = !member.in_etcd && clock_now() < member.started_at + START_PATIENCE;
    if (!member.snapshot && !member.in_etcd && !member.tried && !waits_for_etcd) {
        const char *cause = member.refusal ? "its placement is refused" : session_trouble();
        log_warning("group %s: starting without etcd (%s), by %s", group_name(),
                    cause ? cause : "it takes no writes", fall_back());
    }
    if (leads != member.sweeps && member.agreement.stage == GROUP_MOVING)
        member.tried = false;
    member.sweeps = leads;
    if (!member.tried && member.agreement.founded && (member.snapshot || !waits_for_etcd) &&
        has_names())
        apply();
    if (member.snapshot && !member.serving) {
        member.serving = true;
        member.host->start_serving();
    }

    /* A step counts once nothing is under way by the one before. */
    bool settled = member.applied && member.host->is_settled(member.snapshot);
    if (settled && !member.lack)
        member.step = member.in_etcd ? member.agreement.step : member.step;
    if (settled || !member.applied)
        session_describe(describe());
    if (settled && member.in_etcd && session_is_current())
        absence_end(member.snapshot);
}

const struct agreement *member_agreement(void)
{
    return &member.agreement;
}

int64_t member_agreed_revision(void)
{
    bool agreed = member.in_etcd && member.applied && session_is_current() &&
                  session_get("placement").revision == member.revision;
    return agreed ? member.revision : 0;
}

const struct snapshot *member_snapshot(void)
{
    return member.snapshot;
}

struct config *member_config(void)
{
    return member.own;
}

bool member_file_differs(void)
{
    return member.file_differs;
}

const char *member_refusal(void)
{
    return member.refusal ? member.refusal : member.lack;
}
