#include "state/recorder.h"

#include <zlib.h>

#include "base/alloc.h"
#include "cluster/known.h"
#include "cluster/unwatched.h"
#include "job/flushes.h"
#include "state/journal.h"
#include "state/stored_snapshot.h"

enum { SLACK = 1 << 20 };

static uint64_t size_without_records;

static struct entry record_entry(const struct ledger *ledger, const char *key, size_t length,
                                 const struct missed_record *record)
{
    if (!record)
        return (struct entry){ENTRY_CLEANED, ledger->id, .bytes = {key, length}};
    return (struct entry){ENTRY_RECORD,
                          ledger->id,
                          (uint64_t)record->everywhere << 32 | record->stand_in,
                          (uint64_t)record->space << 32 | record->expires_by,
                          {key, length}};
}

/*
 * A removal is as urgent as a record. Otherwise:
 * 1. the key is deleted and its record goes, but only in memory;
 * 2. a client takes a lock on that key;
 * 3. after a crash the record is back, and the lock is deleted.
 */
static void on_record(const struct missed *missed, const char *key, size_t length,
                      const struct missed_record *record)
{
    struct entry entry =
        record_entry(CONTAINER_OF(missed, struct ledger, missed), key, length, record);
    journal_add(&entry);
}

static void on_watermark(const struct ledger *ledger, const struct watermark *watermark,
                         uint64_t token)
{
    journal_add(&(struct entry){ENTRY_WATERMARK, ledger->id, watermark->id, .second = token});
}

static void on_debt(const struct ledger *ledger, bool owes_flush)
{
    unsigned flags = (owes_flush ? DEBT_OWED : 0) | (ledger->debt.due_lost ? DEBT_DUE_LOST : 0);
    journal_add(&(struct entry){ENTRY_DEBT, ledger->id, ledger->debt.due, .second = flags});
}

static void on_delayed_flush(uint64_t due)
{
    journal_add(&(struct entry){ENTRY_DELAYED_FLUSH, .first = due});
}

static void on_unwatched(uint64_t endpoint_hash, bool is_unwatched)
{
    journal_add(&(struct entry){ENTRY_UNWATCHED, .first = endpoint_hash, .second = is_unwatched});
}

static void on_server(const struct server *server, const struct ledger *ledger,
                      const struct endpoint *endpoint)
{
    struct address resolved = {0};
    if (endpoint->length > 0)
        address_from_endpoint(&resolved, endpoint);
    struct encoder out = {0};
    encode_text(&out, server->address.text);
    encode_text(&out, resolved.text);
    encode_raw(&out, encoder_span(&server->access_settings));
    journal_add(&(struct entry){ENTRY_SERVER, server->id, ledger->id, .bytes = encoder_span(&out)});
    encoder_free(&out);
}

/* The filter is all that is trusted after a power cut. A new server is synced with its snapshot. */
static void on_new_endpoint(const struct server *server, uint64_t endpoint_hash)
{
    journal_add(&(struct entry){ENTRY_KNOWN_ENDPOINT, .first = endpoint_hash});
    if (server->references > 0)
        journal_sync(false);
}

const struct observer recorder = {.record = on_record,
                                  .watermark = on_watermark,
                                  .debt = on_debt,
                                  .delayed_flush = on_delayed_flush,
                                  .unwatched = on_unwatched,
                                  .server = on_server,
                                  .new_endpoint = on_new_endpoint,
                                  .commit = journal_commit};

static void add_snapshot(const struct snapshot *snapshot, void (*add)(const struct entry *entry))
{
    struct encoder out = {0};
    stored_snapshot_encode(&out, snapshot);
    add(&(struct entry){ENTRY_SNAPSHOT, .bytes = encoder_span(&out)});
    encoder_free(&out);
}

void recorder_add_snapshot(const struct snapshot *snapshot)
{
    /* Some have no endpoint yet, and any may have other access settings. */
    for (size_t i = 0; i < snapshot->server_count; i++) {
        const struct server *server = snapshot->servers[i];
        on_server(server, server->ledger, &server->endpoint);
    }
    add_snapshot(snapshot, journal_add);
}

static void draft_known_filter(void)
{
    struct encoder out = {0};
    uLongf length = compressBound(KNOWN_FILTER_SIZE);
    Bytef *room = (Bytef *)encode_room(&out, length);
    /* With that much room, it can fail only for want of memory. */
    allocated(compress2(room, &length, known_filter(), KNOWN_FILTER_SIZE, Z_BEST_SPEED) == Z_OK
                  ? room
                  : NULL);
    journal_add_to_draft(&(struct entry){ENTRY_KNOWN_FILTER, .bytes = {out.bytes, length}});
    encoder_free(&out);
}

static void draft_record(const char *key, size_t length, struct missed_record record, void *ledger)
{
    struct entry entry = record_entry(ledger, key, length, &record);
    journal_add_to_draft(&entry);
}

static bool is_first_alias(const struct server *server)
{
    const struct server *first = servers_next(NULL);
    while (first->ledger != server->ledger)
        first = servers_next(first);
    return first == server;
}

static void draft_records(struct ledger *ledger)
{
    for (size_t cursor = 0; missed_walk(&ledger->missed, &cursor, draft_record, ledger);)
        if (!journal_write_draft())
            return;
}

/* It covers the servers that only earlier snapshots hold too, since the next may take them back. */
void recorder_fill_draft(const struct snapshot *snapshot)
{
    draft_known_filter();
    add_snapshot(snapshot, journal_add_to_draft);
    flushes_report();
    unwatched_report();
    for (struct server *server = NULL; (server = servers_next(server));) {
        on_server(server, server->ledger, &server->endpoint);
        ledger_report(server->ledger);
    }
    size_without_records = journal_write_draft();
    for (struct server *server = NULL; (server = servers_next(server));)
        if (server->ledger->missed.count > 0 && is_first_alias(server) && journal_write_draft())
            draft_records(server->ledger);
}

bool recorder_compact(const struct snapshot *snapshot)
{
    journal_begin_draft();
    recorder_fill_draft(snapshot);
    return journal_end_draft();
}

/* A record takes less room in the file than in memory. */
bool recorder_should_compact(void)
{
    return journal_size() > SLACK + 2 * (size_without_records + missed_bytes());
}
