/*
 * The file is read twice. The first pass finds the last snapshot, which says which servers are
 * still in use. The second fills their ledgers.
 */
#include "state/replay.h"

#include <zlib.h>

#include "base/clock.h"
#include "cluster/known.h"
#include "cluster/unwatched.h"
#include "job/flushes.h"
#include "protocol/command.h"

struct replay {
    struct revival revival;
    struct encoder snapshot;
};

static bool inflate_known_filter(struct span bytes)
{
    uLongf length = KNOWN_FILTER_SIZE;
    return uncompress(known_filter(), &length, (const Bytef *)bytes.start, bytes.length) == Z_OK &&
           length == KNOWN_FILTER_SIZE;
}

static bool survey(const struct entry *entry, void *context)
{
    struct replay *replay = context;
    switch (entry->kind) {
    case ENTRY_RECORD:
    case ENTRY_CLEANED:
        return entry->bytes.length > 0 && entry->bytes.length <= KEY_MAX;
    case ENTRY_WATERMARK:
    case ENTRY_DEBT:
        return true;
    case ENTRY_SERVER:
        return revival_describe_server(&replay->revival, entry);
    case ENTRY_SNAPSHOT:
        replay->snapshot.length = 0;
        encode_raw(&replay->snapshot, entry->bytes);
        return true;
    case ENTRY_DELAYED_FLUSH:
        flushes_restore(revival_instant(&replay->revival, entry->first));
        return true;
    case ENTRY_KNOWN_ENDPOINT:
        known_add(entry->first);
        return true;
    case ENTRY_UNWATCHED:
        if (entry->second)
            unwatched_add(entry->first);
        else
            unwatched_take(entry->first);
        return true;
    case ENTRY_KNOWN_FILTER:
        return inflate_known_filter(entry->bytes);
    case ENTRY_KIND_END:
        break;
    }
    return false;
}

static bool fill_ledger(const struct entry *entry, void *context)
{
    const struct revival *revival = context;
    struct ledger *ledger = revival_ledger(revival, entry->subject);
    if (!ledger)
        return true;
    struct span key = entry->bytes;
    struct missed_record record;
    if (entry->kind == ENTRY_RECORD) {
        const struct server *stand_in = revival_server(revival, (uint32_t)entry->first);
        record = (struct missed_record){.stand_in = stand_in ? stand_in->id : 0,
                                        .space = (uint32_t)(entry->second >> 32),
                                        .expires_by = (uint32_t)entry->second,
                                        .everywhere = entry->first >> 32};
        missed_add(&ledger->missed, key.start, key.length, record, &(uint32_t){0});
    } else if (entry->kind == ENTRY_CLEANED) {
        if (missed_find(&ledger->missed, key.start, key.length, &record))
            missed_remove(&ledger->missed, key.start, key.length, record.stamp);
    } else if (entry->kind == ENTRY_WATERMARK) {
        struct watermark *watermark =
            revival_watermark(revival, entry->subject, (uint32_t)entry->first);
        if (watermark)
            ledger_set_watermark(ledger, watermark, entry->second);
    } else if (entry->kind == ENTRY_DEBT) {
        ledger_restore_debt(ledger, revival_instant(revival, entry->first),
                            entry->second & DEBT_DUE_LOST, entry->second & DEBT_OWED);
    }
    return true;
}

static void arm_stand_ins(const struct layout *layout)
{
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        for (size_t i = 0; pool->config->failover && i < pool->member_count; i++) {
            struct ledger *ledger = pool->members[i].server->ledger;
            ledger_arm(ledger, &ledger->stand_in);
        }
    }
}

/*
 * The connections of the earlier process are beyond reach, and any of them may hold a write that a
 * frozen server has yet to run. So whatever is left to invalidate waits as if one was abandoned.
 */
static void inherit_connections(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct ledger *ledger = snapshot->servers[i]->ledger;
        /* Stopping left it unwatched, but its ledger is whole, so it needs no blanket. */
        if (unwatched_take(snapshot->servers[i]->endpoint_hash) || ledger->missed.count > 0 ||
            ledger->owes_flush || ledger->blanket.token == WATERMARK_PENDING)
            ledger_inherit_abandoned(ledger);
    }
}

static bool fill_ledgers(FILE *file, const struct seal *seal, struct revival *revival,
                         const struct snapshot *snapshot)
{
    /* They fitted once. As after a reload, a lower limit only keeps new ones out. */
    missed_set_limit(SIZE_MAX);
    arm_stand_ins(snapshot->layout);
    if (!format_read_entries(file, seal, fill_ledger, revival))
        return false;
    /*
     * A copy on a stand-in is recorded only once it is stored, so a crash can leave one unrecorded:
     * 1. the stand-in takes a write, and the proxy is killed before it hears so;
     * 2. the owner returns and takes a newer one, which recalls nothing;
     * 3. the owner goes down again, and the stand-in would serve the first.
     */
    if (!seal->stopped)
        arm_stand_ins(snapshot->layout);
    inherit_connections(snapshot);
    for (size_t i = 0; i < snapshot->server_count; i++)
        flushes_restore_of_pool(snapshot->servers[i]->ledger->debt.due);
    return true;
}

/* Within one boot the monotonic clock runs on, whatever is done to the time of day. */
static struct replay replay_make(const struct seal *seal, uint64_t boot)
{
    clock_refresh();
    return (struct replay){.revival.clock_shift =
                               seal_is_of_boot(seal, boot) ? 0 : seal->epoch - format_epoch()};
}

static void replay_destroy(struct replay *replay)
{
    revival_destroy(&replay->revival);
    encoder_free(&replay->snapshot);
}

struct snapshot *replay_all(FILE *file, const struct seal *seal, uint64_t boot,
                            struct keyring *keyring)
{
    struct replay replay = replay_make(seal, boot);
    struct snapshot *snapshot =
        format_read_entries(file, seal, survey, &replay)
            ? stored_snapshot_decode(encoder_span(&replay.snapshot), &replay.revival, keyring)
            : NULL;
    if (snapshot && !fill_ledgers(file, seal, &replay.revival, snapshot)) {
        snapshot_free(snapshot);
        snapshot = NULL;
    }
    replay_destroy(&replay);
    return snapshot;
}

bool replay_endpoints(FILE *file, const struct seal *seal, uint64_t boot)
{
    struct replay replay = replay_make(seal, boot);
    bool whole = format_read_entries(file, seal, survey, &replay);
    replay_destroy(&replay);
    return whole;
}
