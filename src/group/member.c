#include "group/member.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "cluster/fingerprint.h"
#include "group/absence.h"
#include "group/proposal.h"
#include "group/routing.h"
#include "group/saved.h"
#include "group/session.h"
#include "group/txn.h"

/* How long a start waits for etcd. */
#define START_PATIENCE (3 * SECOND)

/* A group that is younger may have been founded because etcd had lost the one in state_dir. */
enum { YOUNG_SECONDS = 300 };

enum source { FROM_FILE, FROM_STATE_DIR, FROM_ETCD };

static struct member_state {
    const struct group_host *host;
    char *group;
    char *state_dir; /* or NULL */
    uint64_t started_at;
    bool has_given_up; /* waiting for etcd */
    bool serving;
    bool is_heir; /* of an earlier program, whose clients are waiting */
    bool is_held; /* to its agreement, for the next program */

    struct config *own;
    bool file_differs;

    struct agreement agreement;
    enum source source;
    json_t *value; /* that etcd last had, or NULL */
    int64_t revision;
    bool in_etcd; /* that value is `agreement` */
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
    if (state_dir && saved_load(state_dir, group, &member.agreement))
        member.source = FROM_STATE_DIR;
}

void member_stop(void)
{
    absence_stop();
    config_release(member.own);
    proposal_stop();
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
    proposal_offer(placement);
    member.applied = member.tried = member.file_differs = false;
}

static void adopt(struct agreement agreement)
{
    agreement_free(&member.agreement);
    member.agreement = agreement;
    member.applied = member.tried = false;
}

/* For a start without etcd, and for a group that etcd does not know. */
static void fall_back(void)
{
    if (!member.agreement.founded)
        adopt(agreement_found(proposal_file()));
}

/* Whether etcd has lost what this member knows. */
static bool knows_better(const struct agreement *read)
{
    if (member.source == FROM_FILE)
        return false;
    if (member.source == FROM_STATE_DIR && read->founded != member.agreement.founded &&
        agreement_age(read) > YOUNG_SECONDS)
        return false;
    return agreement_outranks(&member.agreement, read);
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
    } else if (!key.value || knows_better(&read)) {
        log_warning("group %s: etcd has lost the placement, so this proxy puts it back",
                    group_name());
        agreement_free(&read);
        session_rejoin();
    } else {
        if (member.source != FROM_ETCD && agreement_age(&read) < LEASE_SECONDS)
            absence_doubt();
        /* Steps are counted within one history. */
        if (read.founded != member.agreement.founded)
            member.step = 0;
        member.in_etcd = true;
        member.source = FROM_ETCD;
        adopt(read);
    }
}

static void write_agreement(struct txn *txn, const struct agreement *agreement)
{
    txn_expect(txn, member.revision, "placement");
    txn_put(txn, agreement_write(agreement), 0, "placement");
    txn_send(txn, &member.attempt);
}

/* etcd has lost the members too. An empty seat holds up changes until they have had time to return.
 */
static void put_back(void)
{
    struct txn *txn = txn_new();
    fall_back();
    absence_doubt();
    if (member.source != FROM_FILE)
        txn_put(txn, json_object(), 0, "seats/whoever-was-here-before");
    write_agreement(txn, &member.agreement);
}

static void propose(void)
{
    struct agreement draft = proposal_draft(&member.agreement);
    write_agreement(txn_new(), &draft);
    agreement_free(&draft);
}

static void compare_file(void)
{
    bool differs = proposal_is_passed_over(&member.agreement);
    if (differs && !member.file_differs)
        log_warning(
            "group %s: this proxy's file differs from the group's placement, which stays. "
            "To change the group from here, bring the file up to date, reload, and then edit "
            "it",
            group_name());
    member.file_differs = differs;
}

static char *find_lack(const json_t *id, const struct config *own)
{
    return placement_find_lack(agreement_placement(&member.agreement, id), own);
}

static char *find_missing_secret(void)
{
    char *lack = find_lack(member.agreement.current, NULL);
    for (size_t i = 0; !lack && i < json_array_size(member.agreement.others); i++)
        lack = find_lack(json_array_get(member.agreement.others, i), NULL);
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
    member.lack = agreement->stage == GROUP_LEARNING
                      ? find_lack(json_array_get(agreement->others, 0), member.own)
                      : NULL;
    if (member.state_dir && member.in_etcd)
        saved_store(member.state_dir, group_name(), agreement);
    /* Until this member acknowledges it, nobody writes by an untried placement. */
    bool skips_next = member.lack && agreement->untried && member.step != agreement->step;
    absence_prepare(agreement, member.snapshot);
    const struct snapshot *snapshot =
        routing_apply(agreement, member.own, skips_next, member.sweeps);
    member.applied = snapshot != NULL;
    if (snapshot) {
        member.snapshot = snapshot;
        absence_note_routing(agreement, snapshot);
    } else {
        free(member.lack);
        member.lack = find_missing_secret();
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
    json_t *ports = json_object();
    for (size_t i = 0; i < member.own->listen_count; i++)
        if (member.own->listen[i].pool)
            json_object_set_new(ports, member.own->listen[i].pool, json_true());
    const char *problem = member.refusal ? "it refuses the placement in etcd" : member.lack;
    return json_pack("{s:i, s:s, s:s, s:o, s:o, s:I, s:b, s:s?}", "format", AGREEMENT_FORMAT,
                     "name", session_name(), "version", PACKAGE_VERSION, "fingerprints",
                     fingerprints, "ports", ports, "step", member.step, "file_differs",
                     member.file_differs, "problem", problem);
}

static void follow_etcd(void)
{
    struct shared_key key = session_get("placement");
    /* A wiped etcd counts its revisions from 1 again, so the same one may name another value. */
    if (key.revision != member.revision || key.value != member.value)
        read_agreement(key);
    if (member.in_etcd && !proposal_is_settled(&member.agreement) &&
        !proposal_is_news(&member.agreement))
        proposal_settle(&member.agreement);
    if (!attempt_is_due(&member.attempt) || member.refusal || !session_is_current())
        return;
    if (!member.in_etcd)
        put_back();
    else if (proposal_is_news(&member.agreement))
        propose();
}

void member_tend(bool leads)
{
    bool follows = session_is_current() && !member.is_held;
    if (follows)
        follow_etcd();
    bool waits_for_etcd = !member.in_etcd && clock_now() < member.started_at + START_PATIENCE;
    if (!member.snapshot && !member.in_etcd && !member.has_given_up && !waits_for_etcd) {
        const char *cause = member.refusal ? "its placement is refused" : session_trouble();
        log_warning("group %s: starting without etcd (%s), by the placement in %s", group_name(),
                    cause ? cause : "it takes no writes",
                    member.source == FROM_STATE_DIR ? "state_dir" : "its file");
        fall_back();
        member.has_given_up = true;
    }
    if (leads != member.sweeps && member.agreement.stage == GROUP_MOVING)
        member.tried = false;
    member.sweeps = leads;
    if (!member.tried && member.agreement.founded && (member.snapshot || !waits_for_etcd) &&
        (has_names() || (member.is_heir && !member.snapshot)))
        apply();
    if (member.snapshot && !member.serving) {
        member.serving = true;
        member.host->start_serving();
    }

    /*
     * A step counts once nothing is under way by the one before. So a member that cannot start yet
     * takes each at once, or it would hold up the very hand-over whose end it waits for.
     */
    bool settled = member.applied && member.host->is_settled(member.snapshot);
    bool cannot_start = member.tried && !member.snapshot;
    if (member.in_etcd && ((settled && !member.lack) || cannot_start))
        member.step = member.agreement.step;
    if (settled || !member.applied)
        session_describe(describe());
    if (settled && member.in_etcd && follows)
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

bool member_is_applied(void)
{
    return member.applied;
}

void member_hold(void)
{
    member.is_held = true;
}

json_t *member_pack(void)
{
    return json_pack("{s:o, s:i, s:I}", "agreement", agreement_write(&member.agreement), "source",
                     (int)member.source, "step", member.step);
}

bool member_unpack(json_t *packed)
{
    json_t *json;
    int source;
    if (json_unpack(packed, "{s:o, s:i, s:I}", "agreement", &json, "source", &source, "step",
                    &member.step) != 0)
        return false;
    struct agreement agreement = {0};
    char *fault = agreement_read(&agreement, json);
    if (fault) {
        free(fault);
        return false;
    }
    adopt(agreement);
    member.source = (enum source)source;
    member.started_at = 0;
    member.is_heir = member.has_given_up = true;
    return true;
}
