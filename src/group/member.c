#include "group/member.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "group/proposal.h"
#include "group/saved.h"
#include "group/session.h"

/* A group that is younger may have been founded because etcd had lost the one in state_dir. */
enum { YOUNG_SECONDS = 300 };

/* An upgrade passes these on by number. */
enum source { FROM_FILE, FROM_STATE_DIR, FROM_ETCD };

static struct member_state {
    char *group;
    char *state_dir; /* or NULL */
    struct agreement agreement;
    enum source source;
    json_t *value; /* that etcd last had, or NULL */
    bool in_etcd;  /* that value is `agreement` */
    char *refusal;
    struct attempt attempt;
} member;

void member_start(const char *group, const char *state_dir)
{
    member = (struct member_state){.group = xstrdup(group),
                                   .state_dir = state_dir ? xstrdup(state_dir) : NULL};
    if (state_dir && saved_load(state_dir, group, &member.agreement))
        member.source = FROM_STATE_DIR;
}

void member_stop(void)
{
    json_decref(member.value);
    agreement_free(&member.agreement);
    free(member.group);
    free(member.state_dir);
    free(member.refusal);
    member = (struct member_state){0};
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

static void read_agreement(json_t *value)
{
    struct agreement read = {0};
    member.in_etcd = false;
    free(member.refusal);
    member.refusal = value ? agreement_read(&read, value) : NULL;
    if (member.refusal) {
        log_error("group %s: refusing the placement in etcd, so the last good one stays: %s",
                  member.group, member.refusal);
    } else if (!value || knows_better(&read)) {
        log_warning("group %s: etcd has lost the placement, so this proxy puts it back",
                    member.group);
        agreement_free(&read);
    } else {
        agreement_free(&member.agreement);
        member.agreement = read;
        member.in_etcd = true;
        member.source = FROM_ETCD;
        if (member.state_dir)
            saved_store(member.state_dir, member.group, &read);
    }
}

/* By value, since a wiped etcd counts its revisions from 1 again. */
bool member_read(void)
{
    json_t *value = session_get("placement").value;
    if (!session_has_copy() || value == member.value)
        return false;
    bool is_news = !json_equal(value, member.value);
    json_decref(member.value);
    member.value = json_incref(value);
    if (is_news)
        read_agreement(value);
    return is_news;
}

static json_t *first_value(void)
{
    struct agreement first = agreement_found(proposal_pools());
    json_t *value = agreement_write(&first);
    agreement_free(&first);
    return value;
}

void member_write(void)
{
    const struct agreement *agreement = &member.agreement;
    if (!attempt_is_due(&member.attempt) || member.refusal)
        return;
    if (!member.in_etcd) {
        session_swap("placement", agreement->founded ? agreement_write(agreement) : first_value(),
                     0, &member.attempt);
    } else if (!agreement->former && proposal_is_news(agreement)) {
        json_t *pools = proposal_draft(agreement);
        session_swap("placement", agreement_next(agreement, pools, true), 0, &member.attempt);
        json_decref(pools);
    }
}

const struct agreement *member_agreement(void)
{
    return &member.agreement;
}

bool member_is_in_touch(void)
{
    return member.in_etcd && session_is_current();
}

bool member_goes_by_state_dir(void)
{
    return member.source == FROM_STATE_DIR;
}

const char *member_refusal(void)
{
    return member.refusal;
}

json_t *member_pack(void)
{
    return json_pack("{s:o?, s:i}", "agreement",
                     member.agreement.founded ? agreement_write(&member.agreement) : NULL, "source",
                     (int)member.source);
}

bool member_unpack(json_t *packed)
{
    json_t *json;
    int source;
    if (json_unpack(packed, "{s:o, s:i}", "agreement", &json, "source", &source) != 0)
        return false;
    if (source == FROM_FILE)
        return true;
    agreement_free(&member.agreement);
    member.source = (enum source)source;
    char *fault = agreement_read(&member.agreement, json);
    bool is_good = !fault;
    free(fault);
    return is_good;
}
