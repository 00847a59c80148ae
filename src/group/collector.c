#include "group/collector.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/log.h"
#include "group/marks.h"
#include "group/session.h"

static struct attempt attempt;

/* A key's rest is ADDRESS/NAME. The address may have slashes, and the name has none. */
static char *address_in(const char *rest)
{
    const char *slash = strrchr(rest, '/');
    return allocated(strndup(rest, slash ? (size_t)(slash - rest) : 0));
}

static const char *member_in(const char *rest)
{
    const char *slash = strrchr(rest, '/');
    return slash ? slash + 1 : "";
}

/* `distrusted` gets the addresses as keys, and `losers` the members. */
static void take_over(const char *kind, bool only_orphans, json_t *distrusted, json_t *losers,
                      struct txn *txn)
{
    json_t *keys = session_list(kind);
    const char *rest;
    json_t *unused;
    json_object_foreach (keys, rest, unused) {
        bool is_orphan = !json_object_get(session_list("members/"), member_in(rest));
        if ((only_orphans && !is_orphan) || !txn_has_room(txn))
            continue;
        txn_expect(txn, session_get("%s%s", kind, rest).revision, "%s%s", kind, rest);
        txn_delete(txn, "%s%s", kind, rest);
        char *address = address_in(rest);
        json_object_set_new(distrusted, address, json_true());
        json_object_set_new(losers, member_in(rest), json_true());
        free(address);
    }
}

void collector_distrust(struct agreement *draft, struct txn *txn)
{
    json_t *distrusted = json_object();
    json_t *losers = json_object();
    take_over("lost/", false, distrusted, losers, txn);
    take_over("debts/", true, distrusted, losers, txn);
    const char *address;
    json_t *unused;
    json_object_foreach (distrusted, address, unused)
        log_limited("server %s has missed writes whose keys the group no longer knows, so all that "
                    "it holds now counts as absent",
                    address);
    const char *loser =
        json_object_size(losers) == 1 ? json_object_iter_key(json_object_iter(losers)) : NULL;
    if (json_object_size(distrusted) > 0)
        marks_add_for_loss(draft, distrusted, loser);
    json_decref(losers);
    json_decref(distrusted);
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
