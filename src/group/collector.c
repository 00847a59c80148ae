#include "group/collector.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "group/marks.h"
#include "group/session.h"
#include "group/spread.h"

/* A member that died before a copier did has lost its lease within this. */
#define COPIER_MEMORY (2 * LEASE)

static struct attempt attempt;
static json_t *orphaned_at; /* by the rest of a key under copiers/; or NULL */

/* A key's rest is ADDRESS/NAME. The address may have slashes, and the name has none. */
static char *address_in(const char *rest)
{
    const char *slash = strrchr(rest, '/');
    return allocated(strndup(rest, slash ? (size_t)(slash - rest) : 0));
}

static bool is_orphan(const char *rest)
{
    const char *slash = strrchr(rest, '/');
    return !slash || !json_object_get(session_list("members/"), slash + 1);
}

static void remove_key(struct txn *txn, const char *kind, const char *rest)
{
    txn_expect(txn, session_get("%s%s", kind, rest).revision, "%s%s", kind, rest);
    txn_delete(txn, "%s%s", kind, rest);
}

static void take_over(const char *kind, bool only_orphans, json_t *distrusted, struct txn *txn)
{
    json_t *keys = session_list(kind);
    const char *rest;
    json_t *unused;
    json_object_foreach (keys, rest, unused) {
        if ((only_orphans && !is_orphan(rest)) || !txn_has_room(txn))
            continue;
        remove_key(txn, kind, rest);
        char *address = address_in(rest);
        log_limited("server %s has missed writes whose keys the group no longer knows, so all that "
                    "it holds now counts as absent",
                    address);
        json_object_set_new(distrusted, address, json_true());
        free(address);
    }
}

static void distrust_pools_of(const char *text, const struct snapshot *snapshot, json_t *distrusted)
{
    log_limited("a proxy has gone before it could delete what it copied from server %s, which may "
                "have been stale: all that the servers of its pools hold now counts as absent",
                text);
    const struct server *server = server_find_by_text(text);
    for (size_t i = 0; server && i < snapshot->server_count; i++)
        if (spread_reaches(snapshot, server, snapshot->servers[i]))
            json_object_set_new(distrusted, snapshot->servers[i]->address.text, json_true());
}

/* Whether every write that the server had missed when the copier ended has been made up for. */
static bool is_harmless(const char *address, uint64_t since)
{
    const json_t *flag = json_object_get(session_list("placement/owed/"), address);
    return !flag || (!json_is_true(json_object_get(flag, "withhold")) &&
                     clock_now() >= since + COPIER_MEMORY);
}

static void take_over_copies(const struct agreement *draft, const struct snapshot *snapshot,
                             json_t *distrusted, struct txn *txn)
{
    json_t *keys = session_list("copiers/");
    json_t *lost_now = json_copy(distrusted);
    json_t *remaining = json_object();
    const char *rest;
    json_t *value;
    json_object_foreach (keys, rest, value) {
        if (!is_orphan(rest))
            continue;
        const json_t *noted = json_object_get(orphaned_at, rest);
        uint64_t since = noted ? (uint64_t)json_integer_value(noted) : clock_now();
        json_object_set_new(remaining, rest, json_integer((json_int_t)since));
        char *address = address_in(rest);
        const json_t *loss = json_object_get(draft->losses, address);
        bool is_stale = json_object_get(lost_now, address) ||
                        (loss && !json_equal(loss, json_object_get(value, "made_up")));
        if ((is_stale || is_harmless(address, since)) && txn_has_room(txn)) {
            remove_key(txn, "copiers/", rest);
            if (is_stale)
                distrust_pools_of(address, snapshot, distrusted);
        }
        free(address);
    }
    agreement_set(&orphaned_at, remaining);
    json_decref(lost_now);
}

void collector_distrust(struct agreement *draft, const struct snapshot *snapshot, struct txn *txn)
{
    json_t *distrusted = json_object();
    take_over("lost/", false, distrusted, txn);
    take_over("debts/", true, distrusted, txn);
    take_over_copies(draft, snapshot, distrusted, txn);
    if (json_object_size(distrusted) > 0)
        marks_add_for_loss(draft, distrusted);
    json_decref(distrusted);
}

void collector_forget(void)
{
    agreement_set(&orphaned_at, NULL);
}

/* Notes in `owed`, by address, whether the server has to be withheld for these keys. */
static void add_up(json_t *owed, const char *kind)
{
    json_t *keys = session_list(kind);
    const char *rest;
    json_t *value;
    json_object_foreach (keys, rest, value) {
        char *address = address_in(rest);
        bool withholds = json_is_true(json_object_get(owed, address)) ||
                         !json_is_true(json_object_get(value, "relayed"));
        json_object_set_new(owed, address, json_boolean(withholds));
        free(address);
    }
}

void collector_tend(void)
{
    if (!attempt_is_due(&attempt))
        return;
    json_t *owed = json_object();
    add_up(owed, "debts/");
    add_up(owed, "lost/");
    json_t *flags = session_list("placement/owed/");
    json_t *addresses = json_copy(flags);
    json_object_update(addresses, owed);

    struct txn *txn = txn_new();
    const char *address;
    json_t *unused;
    json_object_foreach (addresses, address, unused) {
        json_t *withholds = json_object_get(owed, address);
        json_t *flag = json_object_get(flags, address);
        if ((withholds && json_equal(withholds, json_object_get(flag, "withhold"))) ||
            !txn_has_room(txn))
            continue;
        txn_expect_unchanged(txn, "debts/%s/", address);
        txn_expect_unchanged(txn, "lost/%s/", address);
        if (withholds)
            txn_put(txn, json_pack("{s:O}", "withhold", withholds), 0, "placement/owed/%s",
                    address);
        else
            txn_delete(txn, "placement/owed/%s", address);
    }
    txn_send(txn, &attempt);
    json_decref(addresses);
    json_decref(owed);
}
