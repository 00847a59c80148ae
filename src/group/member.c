#include "group/member.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/log.h"
#include "group/proposal.h"
#include "group/session.h"
#include "map/domain.h"

/* A group that is younger may have been founded because etcd had lost the one in state_dir. */
enum { YOUNG_SECONDS = 300 };

/* An upgrade passes these on by number. */
enum source { FROM_FILE, FROM_STATE_DIR, FROM_ETCD };

static struct {
    char *path; /* in state_dir, or NULL */
    struct agreement agreement;
    enum source source;
    json_t *value; /* that etcd last had, or NULL */
    bool in_etcd;  /* that value is `agreement` */
    char *refusal;
} member;

static void adopt(const struct agreement *agreement, enum source source)
{
    json_incref(agreement->value);
    json_decref(member.agreement.value);
    member.agreement = *agreement;
    member.source = source;
}

static void load(void)
{
    struct agreement read = {0};
    json_t *value = json_load_file(member.path, JSON_REJECT_DUPLICATES, NULL);
    const char *owner = text_in(value, "group");
    char *fault = owner && strcmp(owner, identity.group) != 0 ? xstrdup("it is another group's")
                                                              : agreement_read(&read, value);
    json_object_del(value, "group");
    if (fault)
        log_warning("cannot use %s: %s", member.path, fault);
    else
        adopt(&read, FROM_STATE_DIR);
    free(fault);
    json_decref(value);
}

/* A failure leaves no earlier agreement behind. */
static void save(void)
{
    char *draft = xasprintf("%s.new", member.path);
    json_t *value = json_copy(member.agreement.value);
    put(value, "group", json_string(identity.group));
    if (json_dump_file(value, draft, JSON_COMPACT) != 0 || rename(draft, member.path) != 0) {
        log_limited("cannot write %s, so a start without etcd would go by the file: %s",
                    member.path, strerror(errno));
        unlink(member.path);
        unlink(draft);
    }
    json_decref(value);
    free(draft);
}

void member_start(const char *state_dir)
{
    member.path = state_dir ? xasprintf("%s/group.json", state_dir) : NULL;
    if (state_dir && access(member.path, F_OK) == 0)
        load();
}

void member_stop(void)
{
    json_decref(member.value);
    json_decref(member.agreement.value);
    free(member.path);
    free(member.refusal);
    memset(&member, 0, sizeof member);
}

/*
 * Whether etcd has lost what this member knows. Only such a loss makes two histories, so the older
 * one is the group's, and the other some newcomer's file.
 */
static bool knows_better(const struct agreement *read)
{
    const struct agreement *known = &member.agreement;
    if (read->founded == known->founded)
        return known->serial > read->serial;
    bool is_young = time(NULL) - read->founded / (json_int_t)SECOND <= YOUNG_SECONDS;
    return known->founded < read->founded &&
           (member.source == FROM_ETCD || (member.source == FROM_STATE_DIR && is_young));
}

static void read_agreement(json_t *value)
{
    struct agreement read;
    free(member.refusal);
    member.refusal = value ? agreement_read(&read, value) : NULL;
    member.in_etcd = value && !member.refusal && !knows_better(&read);
    if (member.refusal) {
        log_error("group %s: refusing the placement in etcd, so the last good one stays: %s",
                  identity.group, member.refusal);
    } else if (!member.in_etcd) {
        log_warning("group %s: etcd has lost the placement, so this proxy puts it back",
                    identity.group);
    } else {
        adopt(&read, FROM_ETCD);
        if (member.path)
            save();
    }
}

/* By value, since a wiped etcd counts its revisions from 1 again. */
bool member_read(void)
{
    json_t *value = session_get(AGREEMENT_KEY).value;
    if (!session_state().has_copy || value == member.value)
        return false;
    bool is_news = !json_equal(value, member.value);
    json_decref(member.value);
    member.value = json_incref(value);
    if (is_news)
        read_agreement(value);
    return is_news;
}

void member_write(void)
{
    const struct agreement *agreement = &member.agreement;
    if (!session_state().is_current || member.refusal)
        return;
    if (!member.in_etcd && agreement->founded) {
        session_swap(AGREEMENT_KEY, json_incref(agreement->value), 0);
    } else if (!member.in_etcd || (!agreement->is_old && proposal_is_news(agreement))) {
        json_t *pools = proposal_draft(agreement);
        session_swap(AGREEMENT_KEY, agreement_next(agreement, pools, true), 0);
        json_decref(pools);
    }
}

const struct agreement *member_agreement(void)
{
    return &member.agreement;
}

struct member_state member_state(void)
{
    return (struct member_state){member.in_etcd && session_state().is_current,
                                 member.source == FROM_STATE_DIR, member.refusal};
}

json_t *member_pack(void)
{
    return json_pack("{s:O?, s:i}", "agreement", member.agreement.value, "source",
                     (int)member.source);
}

bool member_unpack(json_t *packed)
{
    if (integer_in(packed, "source") == FROM_FILE)
        return true;
    struct agreement read;
    char *fault = agreement_read(&read, json_object_get(packed, "agreement"));
    bool is_good = !fault;
    free(fault);
    if (is_good)
        adopt(&read, (enum source)integer_in(packed, "source"));
    return is_good;
}
