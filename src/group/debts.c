#include "group/debts.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/log.h"
#include "group/copier.h"
#include "group/relay.h"
#include "group/session.h"
#include "group/spread.h"

/* Records for a server that answers are gone within this, and no news to anybody. */
#define BRIEF (500 * MILLISECOND)

/* Trouble with a server this recently may be the outage that another member reports. */
#define RECENT (2 * SECOND)

struct claim {
    bool exists;
    bool relayed; /* a helper keeps up with its records */
};

/* This member's dealings with the group about one server. */
struct debt {
    struct server *server;
    bool in_use;
    uint64_t met_at;        /* if it may have been failing just before; else 0 */
    uint64_t records_since; /* or 0 */
    uint64_t failed_at;     /* when it was last down or had records, or 0 */
    uint64_t silent_at;     /* the same, but for records of a server that answers */
    uint64_t untold_until;  /* a member that is gone by then may have had records, and no etcd */
    struct claim written;
    struct claim writing;
    int64_t lease;   /* under which it was written */
    bool in_doubt;   /* a write may have taken effect */
    unsigned losses; /* that the group has been told of */
    unsigned losses_writing;
    struct attempt attempt;
    struct relay relay;
    struct spread spread;
    struct copier copier;
    LIST_ENTRY(debt) entry;
};

static LIST_HEAD(, debt) debts;

static bool has_records(const struct server *server)
{
    const struct ledger *ledger = server->ledger;
    return ledger->missed.count > 0 || ledger->owes_flush;
}

/* A name that returns to a machine loses track of it as surely as records that overflow. */
static unsigned losses_of(const struct server *server)
{
    return server->ledger->losses + server->returns;
}

static struct debt *debt_of(struct server *server)
{
    if (!server->debt) {
        struct debt *debt = server->debt = xcalloc(1, sizeof *debt);
        debt->server = server_retain(server);
        debt->losses = server->returns;
        debt->spread.in_use_at = clock_now();
        LIST_INSERT_HEAD(&debts, debt, entry);
    }
    return server->debt;
}

static struct claim claim_of(struct debt *debt)
{
    const struct server *server = debt->server;
    bool has_lost = losses_of(server) != debt->losses;
    bool records = has_records(server);
    if (!records)
        debt->records_since = 0;
    else if (debt->records_since == 0)
        debt->records_since = clock_now();
    bool is_brief = !debt->written.exists && server->answering_since &&
                    !server->ledger->abandoned && clock_now() < debt->records_since + BRIEF;
    /* Once made, a claim stands until the server answers, or each failure would raise a new one. */
    bool is_away = server->down || (debt->written.exists && !server->answering_since);
    if (!debt->in_use || !(is_away || has_lost || (records && !is_brief)))
        return (struct claim){0};
    return (struct claim){true, debt->relay.keeps_up};
}

static bool is_same(struct claim a, struct claim b)
{
    return a.exists == b.exists && a.relayed == b.relayed;
}

/* Its watermark must come after the last write that can still run, and be taken soon. */
static bool should_report_loss(const struct debt *debt)
{
    const struct server *server = debt->server;
    return debt->in_use && losses_of(server) != debt->losses && server->ledger->abandoned == 0 &&
           (server->answering_since || server->reached_by_others);
}

static void write_claim(struct debt *debt)
{
    const char *address = debt->server->address.text;
    if (debt->attempt.succeeded) {
        debt->written = debt->writing;
        debt->losses = debt->losses_writing;
        debt->attempt.succeeded = debt->in_doubt = false;
    }
    struct claim claim = claim_of(debt);
    const json_t *flag = json_object_get(session_list("placement/owed/"), address);
    bool raises = claim.exists &&
                  (!flag || (!claim.relayed && !json_is_true(json_object_get(flag, "withhold"))));
    /* The leader has removed what was written under a lease that has ended. */
    bool is_written = is_same(claim, debt->written) && !debt->in_doubt &&
                      (!claim.exists || debt->lease == session_lease());
    if (is_written && !raises && !should_report_loss(debt))
        return;

    struct txn *txn = txn_new();
    debt->writing = claim;
    debt->losses_writing = debt->losses;
    debt->lease = session_lease();
    debt->in_doubt = true;
    if (claim.exists)
        txn_put(txn, json_pack("{s:b}", "relayed", claim.relayed), 0, "debts/%s/%s", address,
                session_name());
    else
        txn_delete(txn, "debts/%s/%s", address, session_name());
    /* The first debtor tells everybody, without waiting for the leader. The rest need not. */
    if (raises) {
        txn_expect(txn, session_get("placement/owed/%s", address).revision, "placement/owed/%s",
                   address);
        txn_put(txn, json_pack("{s:b}", "withhold", !claim.relayed), 0, "placement/owed/%s",
                address);
    }
    if (should_report_loss(debt)) {
        debt->losses_writing = losses_of(debt->server);
        txn_put(txn, json_object(), 0, "lost/%s/%s", address, session_name());
    }
    txn_send(txn, &debt->attempt);
}

static bool has_heard_etcd(void)
{
    return session_renewed_at() && clock_now() < session_renewed_at() + LEASE / 2;
}

/* Without etcd nobody could end it, and traffic must not wait for etcd. */
static void withhold_if_owed(struct debt *debt, bool in_step)
{
    bool hears_etcd = has_heard_etcd();
    struct server *server = debt->server;
    struct ledger *ledger = server->ledger;
    const json_t *flag = json_object_get(session_list("placement/owed/"), server->address.text);
    bool is_owed = debt->in_use && hears_etcd && json_is_true(json_object_get(flag, "withhold"));
    server->watched = debt->in_use && hears_etcd && flag;
    if (is_owed && !ledger->withheld &&
        (server->down || clock_now() < MAX(server->troubled_at, debt->met_at) + RECENT)) {
        ledger->withheld = true;
        log_info(
            "server %s is withheld until every proxy has made up for the writes that it missed",
            server->address.text);
    } else if (!is_owed && ledger->withheld && (in_step || !hears_etcd || !debt->in_use)) {
        ledger->withheld = false;
        log_info("server %s is no longer withheld", server->address.text);
    }
}

static void debt_free(struct debt *debt)
{
    relay_destroy(&debt->relay);
    debt->server->debt = NULL;
    server_release(debt->server);
    LIST_REMOVE(debt, entry);
    free(debt);
}

/* Once etcd is back, a dead member's lease and seat take two leases to go. */
static void note_untold_outage(struct debt *debt)
{
    if (debt->server->down || has_records(debt->server))
        debt->failed_at = clock_now();
    if (debt->server->down || (has_records(debt->server) && debt->server->failures > 0))
        debt->silent_at = clock_now();
    if (!session_is_current() && debt->failed_at > session_renewed_at())
        debt->untold_until = clock_now() + 4 * LEASE;
}

void debts_presume(struct txn *txn, const char *member)
{
    const struct debt *debt;
    LIST_FOREACH (debt, &debts, entry)
        if (debt->in_use && clock_now() < debt->untold_until && txn_has_room(txn))
            txn_put(txn, json_object(), 0, "lost/%s/%s", debt->server->address.text, member);
}

/* Its last renewal was a lease ago, so only a server that has failed since can be concerned. */
void debts_suspect(const char *member)
{
    const struct debt *debt;
    LIST_FOREACH (debt, &debts, entry) {
        if (!debt->in_use || !debt->silent_at || clock_now() > debt->silent_at + LEASE + BRIEF)
            continue;
        log_warning("server %s was failing when %s vanished, so it may have missed writes that "
                    "nobody knows of",
                    debt->server->address.text, member);
        ledger_lose_track(debt->server->ledger);
    }
}

void debts_note_distrust(struct server *server)
{
    debt_of(server)->spread.is_distrusted = true;
}

void debts_note_loss(struct server *server, json_int_t serial, bool is_starting)
{
    struct spread *spread = &debt_of(server)->spread;
    spread->is_distrusted |= serial != spread->loss && !is_starting;
    spread->loss = serial;
}

void debts_meet(struct server *server, bool is_starting)
{
    struct debt *debt = debt_of(server);
    if (debt->in_use)
        return;
    debt->in_use = true;
    /* At a start, etcd knows of any outage. In a change, the others are only meeting it too. */
    if (!is_starting || !session_is_current() ||
        session_get("placement/owed/%s", server->address.text).value)
        debt->met_at = clock_now();
    withhold_if_owed(debt, false);
}

/* Until all threads are in step, one of them may still add a record. */
static void note_use(struct debt *debt, const struct snapshot *snapshot, bool in_step)
{
    if (snapshot_server(snapshot, debt->server->id)) {
        debt->in_use = true;
    } else if (debt->in_use && in_step) {
        debt->in_use = false;
        spread_note_departure(snapshot, debt->server, losses_of(debt->server) != debt->losses);
    }
}

void debts_tend(const struct snapshot *snapshot, bool in_step)
{
    for (size_t i = 0; i < snapshot->server_count; i++)
        debt_of(snapshot->servers[i]);
    for (struct debt *debt = LIST_FIRST(&debts), *next; debt; debt = next) {
        next = LIST_NEXT(debt, entry);
        note_use(debt, snapshot, in_step);
        withhold_if_owed(debt, in_step);
        bool is_clear = session_is_current() && has_heard_etcd() && !debt->server->watched;
        spread_tend(&debt->spread, snapshot, debt->server, is_clear, in_step);
        note_untold_outage(debt);
        relay_tend(&debt->relay, debt->in_use ? snapshot : NULL, debt->server);
        if (session_is_current() && attempt_is_due(&debt->attempt))
            write_claim(debt);
        copier_tend(&debt->copier, debt->server->address.text, &debt->spread);
        if (!debt->in_use && !debt->written.exists && !debt->in_doubt &&
            !debt->spread.is_distrusted && copier_is_idle(&debt->copier) &&
            relay_is_idle(&debt->relay))
            debt_free(debt);
    }
}

void debts_bequeath(struct txn *txn)
{
    struct debt *debt;
    LIST_FOREACH (debt, &debts, entry) {
        const struct server *server = debt->server;
        const char *address = server->address.text;
        if (!txn_has_room(txn))
            return;
        if (debt->in_use && (has_records(server) || losses_of(server) != debt->losses))
            txn_put(txn, json_object(), 0, "lost/%s/%s", address, session_name());
        if (debt->written.exists || debt->in_doubt)
            txn_delete(txn, "debts/%s/%s", address, session_name());
        spread_note_copies(&debt->spread, server);
        copier_add(&debt->copier, txn, address, &debt->spread);
    }
}

void debts_stop(void)
{
    for (struct debt *debt; (debt = LIST_FIRST(&debts));)
        debt_free(debt);
    spread_stop();
}

json_t *debts_pack(void)
{
    json_t *packed = json_object();
    const struct debt *debt;
    LIST_FOREACH (debt, &debts, entry) {
        const struct server *server = debt->server;
        json_object_set_new(
            packed, server->address.text,
            json_pack("{s:b, s:b, s:b, s:b, s:b, s:I, s:I, s:o}", "is_copier",
                      !copier_is_idle(&debt->copier), "claimed",
                      debt->written.exists || debt->in_doubt, "keeps_up", debt->relay.keeps_up,
                      "has_lost", losses_of(server) != debt->losses, "withheld",
                      server->ledger->withheld, "failed_at", (json_int_t)debt->failed_at,
                      "untold_until", (json_int_t)debt->untold_until, "spread",
                      spread_pack(&debt->spread, server->ledger)));
    }
    return packed;
}

/* A claim is written afresh, or deleted if its server has left. */
static bool unpack_debt(const char *text, json_t *packed)
{
    struct address address;
    int claimed, keeps_up, has_lost, withheld;
    json_int_t failed_at, untold_until;
    if (address_parse(&address, text) ||
        json_unpack(packed, "{s:b, s:b, s:b, s:b, s:I, s:I}", "claimed", &claimed, "keeps_up",
                    &keeps_up, "has_lost", &has_lost, "withheld", &withheld, "failed_at",
                    &failed_at, "untold_until", &untold_until) != 0)
        return false;
    bool is_copier = json_is_true(json_object_get(packed, "is_copier"));
    if (!claimed && !is_copier && !server_find(&address))
        return true;
    struct server *server = server_acquire(&address);
    struct debt *debt = debt_of(server);
    debt->written = (struct claim){claimed, keeps_up};
    debt->in_doubt = claimed;
    debt->relay.keeps_up = keeps_up;
    debt->failed_at = debt->silent_at = (uint64_t)failed_at;
    debt->untold_until = (uint64_t)untold_until;
    if (has_lost)
        server->ledger->losses++;
    if (withheld)
        server->ledger->withheld = true;
    bool is_whole = spread_unpack(&debt->spread, server->ledger, json_object_get(packed, "spread"));
    debt->copier.in_doubt = is_copier;
    server_release(server);
    return is_whole;
}

bool debts_unpack(json_t *packed)
{
    const char *address;
    json_t *debt;
    json_object_foreach (packed, address, debt)
        if (!unpack_debt(address, debt))
            return false;
    return json_is_object(packed);
}
