#include "group/roster.h"

#include "base/log.h"
#include "group/debts.h"
#include "group/session.h"
#include "group/txn.h"

enum { LISTED_MAX = 20 };

static json_t *vanished_at; /* by name; or NULL */
static struct attempt clearing;

size_t roster_size(void)
{
    return json_object_size(session_list("members/"));
}

static void add(json_t *awaited, const char *name, const char *cause)
{
    if (json_array_size(awaited) < LISTED_MAX)
        json_array_append_new(awaited, json_pack("{s:s, s:s}", "name", name, "cause", cause));
}

static const char *problem_of(const json_t *member)
{
    return json_string_value(json_object_get(member, "problem"));
}

json_t *roster_awaited(json_int_t step)
{
    json_t *awaited = json_array();
    json_t *members = session_list("members/");
    json_t *seats = session_list("seats/");
    const char *name;
    json_t *value;
    json_object_foreach (members, name, value)
        if (json_integer_value(json_object_get(value, "step")) != step)
            add(awaited, name, problem_of(value) ? problem_of(value) : "it has not answered");
    json_object_foreach (seats, name, value)
        if (!json_object_get(members, name))
            add(awaited, name, "it has vanished, and has one more lease to return");
    return awaited;
}

static bool same_field(const json_t *member, const json_t *other, const char *name)
{
    return json_equal(json_object_get(member, name), json_object_get(other, name));
}

json_t *roster_disagreeing(void)
{
    json_t *disagreeing = json_array();
    json_t *members = session_list("members/");
    const json_t *own = json_object_get(members, session_name());
    const char *name;
    json_t *value;
    json_object_foreach (members, name, value) {
        if (problem_of(value))
            add(disagreeing, name, problem_of(value));
        else if (same_field(value, own, "step") && !same_field(value, own, "fingerprints") &&
                 json_object_size(json_object_get(value, "fingerprints")) > 0)
            add(disagreeing, name, "it sends keys to other servers");
    }
    return disagreeing;
}

bool roster_has_problem(void)
{
    json_t *members = session_list("members/");
    const char *name;
    json_t *value;
    bool found = false;
    json_object_foreach (members, name, value)
        found |= problem_of(value) != NULL;
    return found;
}

bool roster_has_port(const char *pool)
{
    json_t *members = session_list("members/");
    const char *name;
    json_t *value;
    bool found = false;
    json_object_foreach (members, name, value)
        found |= json_object_get(json_object_get(value, "ports"), pool) != NULL;
    return found;
}

void roster_clear_seats(void)
{
    if (!attempt_is_due(&clearing))
        return;
    json_t *members = session_list("members/");
    json_t *seats = session_list("seats/");
    json_t *still_away = json_object();
    struct txn *txn = txn_new();
    const char *name;
    json_t *unused;
    json_object_foreach (seats, name, unused) {
        if (json_object_get(members, name))
            continue;
        json_t *since = json_object_get(vanished_at, name);
        uint64_t time = since ? (uint64_t)json_integer_value(since) : clock_now();
        if (!since)
            debts_suspect(name);
        json_object_set_new(still_away, name, json_integer((json_int_t)time));
        if (clock_now() >= time + LEASE && txn_has_room(txn)) {
            log_warning("the group goes on without %s, which has vanished. If it died with missed "
                        "writes that it had not told etcd of, on a server that failed for it "
                        "alone, those keys stay stale until their next write or max_ttl",
                        name);
            txn_expect(txn, 0, "members/%s", name);
            txn_delete(txn, "seats/%s", name);
            debts_presume(txn, name);
        }
    }
    txn_send(txn, &clearing);
    json_decref(vanished_at);
    vanished_at = still_away;
}

void roster_forget(void)
{
    json_decref(vanished_at);
    vanished_at = NULL;
}
