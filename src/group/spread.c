#include "group/spread.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/log.h"
#include "group/session.h"

/* If any member still reaches a server that is owed, it has become its helper within this. */
#define HELPER_TIME (750 * MILLISECOND)

/* From a missed write until its member has told etcd. */
#define TELLING_TIME SECOND

/* From a missed write until a helper has cleared its key everywhere. */
#define CLEANING_TIME (3 * SECOND)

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

/* Once a server is a source no longer, nothing says where its items went. */
bool spread_reaches(const struct snapshot *snapshot, const struct server *server,
                    const struct server *other)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (copies_from(snapshot, i, server) && copies_from(snapshot, i, other))
            return true;
    return !is_source(snapshot, server);
}

static void distrust_pools_of(const struct snapshot *snapshot, const struct server *server)
{
    for (size_t i = 0; i < snapshot->server_count; i++)
        if (spread_reaches(snapshot, server, snapshot->servers[i]))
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

/*
 * 1. A server fails for one member, which writes a key at the second replica.
 * 2. This member still reaches it, and copies the old value over that.
 * 3. It fails for all before a helper has cleared that key, so the record waits for its return.
 */
static void retract_if_failing(const struct spread *spread, const struct snapshot *snapshot,
                               struct server *server)
{
    uint64_t troubled_at = server->troubled_at;
    uint64_t since = MAX(spread->owed_since, troubled_at - MIN(troubled_at, CLEANING_TIME));
    if (server->watched && troubled_at >= spread->owed_since &&
        server->ledger->copies.newest >= since && clock_now() < troubled_at + TELLING_TIME)
        retract(snapshot, server, since, since);
}

struct departure {
    const struct ledger *ledger;
    struct copies suspects;
};

static void suspect(const char *key, size_t length, struct missed_record record, void *context)
{
    struct departure *departure = context;
    if (ledger_was_in_use(departure->ledger, record))
        copies_add(&departure->suspects, record.space, key, length, SIZE_MAX);
}

void spread_note_departure(const struct snapshot *snapshot, struct server *server, bool has_lost)
{
    struct ledger *ledger = server->ledger;
    if (!ledger->is_source)
        return;
    struct departure departure = {.ledger = ledger};
    copies_init(&departure.suspects);
    for (size_t cursor = 0; missed_walk(&ledger->missed, &cursor, suspect, &departure);)
        continue;
    copies_condemn(&departure.suspects, 0);
    copies_destroy(&departure.suspects);
    if (ledger->withheld_by_all || !(has_lost || ledger->owes_flush))
        return;
    log_warning("server %s has left with missed writes whose keys are not known, and others may "
                "have copied from it: all that the servers hold now counts as absent",
                server->address.text);
    distrust_pools_of(snapshot, server);
}

void spread_note_copies(struct spread *spread, const struct server *server)
{
    bool is_retracting = spread->is_distrusted || copies_any_condemned();
    if (!is_retracting)
        spread->made_up = spread->loss;
    spread->has_copies_out =
        (spread->has_copies_out && is_retracting) ||
        (spread->owed_since && server->ledger->copies.newest >= spread->owed_since);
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
    retract_if_failing(spread, snapshot, server);
    judge_outage(spread, server, has_helper);
    spread_note_copies(spread, server);
}

void spread_stop(void)
{
    for (struct copied_key *copied; (copied = copies_take_condemned());)
        free(copied);
}

json_t *spread_pack(const struct spread *spread, const struct ledger *ledger)
{
    return json_pack("{s:I, s:I, s:I, s:I, s:b, s:b, s:b}", "clear_at",
                     (json_int_t)spread->clear_at, "owed_since", (json_int_t)spread->owed_since,
                     "doubted", (json_int_t)spread->doubted, "copied_at",
                     (json_int_t)ledger->copies.newest, "is_distrusted", spread->is_distrusted,
                     "is_source", ledger->is_source, "has_copies_out", spread->has_copies_out);
}

bool spread_unpack(struct spread *spread, struct ledger *ledger, json_t *packed)
{
    json_int_t clear_at, owed_since, doubted, copied_at;
    int is_distrusted, is_source, has_copies_out = false;
    if (json_unpack(packed, "{s:I, s:I, s:I, s:I, s:b, s:b, s?b}", "clear_at", &clear_at,
                    "owed_since", &owed_since, "doubted", &doubted, "copied_at", &copied_at,
                    "is_distrusted", &is_distrusted, "is_source", &is_source, "has_copies_out",
                    &has_copies_out) != 0)
        return false;
    /* This replaces what the first agreement said: its losses are no news. */
    *spread = (struct spread){.clear_at = (uint64_t)clear_at,
                              .owed_since = (uint64_t)owed_since,
                              .in_use_at = clock_now(),
                              .doubted = (uint64_t)doubted,
                              .is_distrusted = is_distrusted,
                              .loss = spread->loss,
                              .has_copies_out = has_copies_out};
    ledger->copies.newest = ledger->copies.crowded_out = (uint64_t)copied_at;
    ledger->is_source = is_source;
    return true;
}
