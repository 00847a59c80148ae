#include "group/spread.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/log.h"
#include "group/session.h"

/* If any member still reaches a server that is owed, it has become its helper within this. */
#define HELPER_TIME (750 * MILLISECOND)

/* From a missed write until its member has told etcd. */
#define TELLING_TIME SECOND

/* A member that dies, or is cut off from etcd, is given up within this. */
#define MEMORY (2 * LEASE + 5 * SECOND)

static bool copies_from(const struct snapshot *snapshot, size_t index, const struct server *server)
{
    const struct pool *pool = &snapshot->layout->pools[index];
    const struct handover *handover = &snapshot->handovers[index];
    return (pool->config->replicas > 1 || handover->progress) &&
           (pool_has_server(pool, server) || handover_has_server(handover, server));
}

static bool is_source(const struct snapshot *snapshot, const struct server *server)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (copies_from(snapshot, i, server))
            return true;
    return false;
}

static bool shares_pool(const struct snapshot *snapshot, const struct server *a,
                        const struct server *b)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (copies_from(snapshot, i, a) && copies_from(snapshot, i, b))
            return true;
    return false;
}

/* Once a server is a source no longer, nothing says where its items went. */
static void distrust_pools_of(const struct snapshot *snapshot, const struct server *server)
{
    bool knows_pools = is_source(snapshot, server);
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (!knows_pools || shares_pool(snapshot, server, snapshot->servers[i]))
            ledger_lose_track(snapshot->servers[i]->ledger);
}

/* `stale_since` is the earliest time at which a copy can have been stale. */
static void retract(const struct snapshot *snapshot, struct server *server, uint64_t since,
                    uint64_t stale_since)
{
    struct copies *copies = &server->ledger->copies;
    uint64_t crowded_out = copies->crowded_out;
    if (copies_condemn(copies, since))
        log_limited("deleting the keys that this proxy has lately copied from server %s, which may "
                    "have been stale there",
                    server->address.text);
    if (!crowded_out || crowded_out < stale_since)
        return;
    log_warning("this proxy has copied more keys from server %s than it can remember, and some may "
                "have been stale: all that the servers of its pools hold now counts as absent",
                server->address.text);
    distrust_pools_of(snapshot, server);
}

static uint64_t hash_of(const char *name)
{
    return name ? XXH3_64bits(name, strlen(name)) : 0;
}

static bool is_recent(uint64_t time)
{
    return time && clock_now() < time + MEMORY;
}

void spread_note_loss(struct spread *spread, const char *loser)
{
    spread->is_distrusted = true;
    if (!is_recent(spread->helped_at))
        return;
    bool is_only_one = !is_recent(spread->exposed_at) || spread->loser == hash_of(loser);
    spread->loser = is_only_one ? hash_of(loser) : 0;
    spread->exposed_at = clock_now();
}

/* The loser itself could not reach the server, so it copied none of what it missed. */
void spread_note_end(const struct spread *spread, const struct snapshot *snapshot,
                     const struct server *server, const char *member)
{
    if (!is_recent(spread->exposed_at) || spread->loser == hash_of(member))
        return;
    log_warning("%s has gone before it could delete what it copied from server %s, which may have "
                "been stale: all that the servers of its pools hold now counts as absent",
                member, server->address.text);
    distrust_pools_of(snapshot, server);
}

bool spread_is_unfinished(const struct spread *spread, const struct server *server)
{
    return copies_any_condemned() || (server->ledger->copies.newest && spread->owed_since);
}

/*
 * 1. A server fails for one member, which writes a key at the second replica.
 * 2. This member still reaches it, and copies the old value over that.
 * 3. It fails for all before any has become its helper, so the first member clears only the server.
 */
static void retract_unhelped(struct spread *spread, const struct snapshot *snapshot,
                             struct server *server, bool has_helper)
{
    if (!server->watched || has_helper)
        spread->unhelped_since = 0;
    else if (!spread->unhelped_since)
        spread->unhelped_since = clock_now();
    uint64_t since = spread->unhelped_since;
    if (since && server->ledger->copies.newest >= since && server->troubled_at >= since)
        retract(snapshot, server, since, since);
}

static void note_doubt(struct spread *spread, const struct server *server, bool has_helper)
{
    uint64_t copied_at = server->ledger->copies.newest;
    uint64_t troubled_at = server->troubled_at;
    if (!copied_at)
        return;
    if (has_helper || (spread->owed_since && copied_at > spread->owed_since) ||
        (copied_at > troubled_at && copied_at < troubled_at + MEMORY))
        spread->doubted = copied_at;
}

/* Whether it has failed for so long without a helper that it must have failed for all. */
static void judge_outage(struct spread *spread, struct server *server, bool has_helper)
{
    struct ledger *ledger = server->ledger;
    if (ledger->withheld && ledger->withheld_by_all)
        return;
    if (has_helper)
        ledger->helped_stamp = ledger->missed.last_stamp;
    if (has_helper && ledger->is_source)
        spread->helped_at = clock_now();
    if (has_helper || !ledger->withheld || !session_is_current())
        spread->in_use_at = clock_now();
    ledger->withheld_by_all = server->troubled_at >= spread->in_use_at + HELPER_TIME;
    /* It failed out of the blue, so the copies from before are good. They may be the only ones. */
    if (ledger->withheld_by_all &&
        (!spread->doubted || spread->doubted + MEMORY < spread->owed_since))
        copies_forget_before(&ledger->copies, spread->owed_since);
}

void spread_tend(struct spread *spread, const struct snapshot *snapshot, struct server *server,
                 bool is_clear, bool in_step)
{
    struct ledger *ledger = server->ledger;
    /* Until all threads are in step, one of them may still be copying from it. */
    if (spread->is_distrusted && in_step) {
        spread->is_distrusted = false;
        retract(snapshot, server, 0, spread->clear_at - MIN(spread->clear_at, TELLING_TIME));
    }
    if (is_clear && !spread->is_distrusted) {
        spread->clear_at = session_renewed_at();
        spread->owed_since = 0;
        if (ledger->copies.newest && spread->clear_at > MEMORY)
            copies_forget_before(&ledger->copies, spread->clear_at - MEMORY);
    } else if (!spread->owed_since) {
        spread->owed_since = clock_now();
    }
    ledger->is_source = (ledger->is_source && !is_clear) || is_source(snapshot, server);

    bool has_helper =
        server->watched && json_object_get(session_list("placement/helper/"), server->address.text);
    note_doubt(spread, server, has_helper);
    retract_unhelped(spread, snapshot, server, has_helper);
    judge_outage(spread, server, has_helper);
}

void spread_stop(void)
{
    for (struct copied_key *copied; (copied = copies_take_condemned());)
        free(copied);
}

json_t *spread_pack(const struct spread *spread, const struct ledger *ledger)
{
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:I, s:b, s:b}", "unhelped_since",
                     (json_int_t)spread->unhelped_since, "helped_at", (json_int_t)spread->helped_at,
                     "exposed_at", (json_int_t)spread->exposed_at, "loser",
                     (json_int_t)spread->loser, "clear_at", (json_int_t)spread->clear_at,
                     "owed_since", (json_int_t)spread->owed_since, "doubted",
                     (json_int_t)spread->doubted, "copied_at", (json_int_t)ledger->copies.newest,
                     "is_distrusted", spread->is_distrusted, "is_source", ledger->is_source);
}

bool spread_unpack(struct spread *spread, struct ledger *ledger, json_t *packed)
{
    json_int_t clear_at, owed_since, doubted, copied_at;
    json_int_t unhelped_since = 0, helped_at = 0, exposed_at = 0, loser = 0;
    int is_distrusted, is_source;
    if (json_unpack(packed, "{s?I, s?I, s?I, s?I, s:I, s:I, s:I, s:I, s:b, s:b}", "unhelped_since",
                    &unhelped_since, "helped_at", &helped_at, "exposed_at", &exposed_at, "loser",
                    &loser, "clear_at", &clear_at, "owed_since", &owed_since, "doubted", &doubted,
                    "copied_at", &copied_at, "is_distrusted", &is_distrusted, "is_source",
                    &is_source) != 0)
        return false;
    /* This replaces what the first agreement said: its watermarks are no news. */
    *spread = (struct spread){.clear_at = (uint64_t)clear_at,
                              .owed_since = (uint64_t)owed_since,
                              .in_use_at = clock_now(),
                              .doubted = (uint64_t)doubted,
                              .is_distrusted = is_distrusted,
                              .unhelped_since = (uint64_t)unhelped_since,
                              .helped_at = (uint64_t)helped_at,
                              .exposed_at = (uint64_t)exposed_at,
                              .loser = (uint64_t)loser};
    ledger->copies.newest = ledger->copies.crowded_out = (uint64_t)copied_at;
    ledger->is_source = is_source;
    return true;
}
