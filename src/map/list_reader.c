#include "map/list_reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "job/invalidate.h"
#include "map/list_index.h"
#include "map/outages.h"
#include "map/record_batch.h"

enum {
    FULL_SIZE = 256 << 10,     /* with one more batch, it still fits into an item of 1 MB */
    GENERATIONS_MAX = 1 << 16, /* that a list can have gone on by; else it is a new item */
};

#define LOSS "*"
#define LOST_FLUSH "*flush"

bool site_can_hold_lists(const struct site *holder)
{
    return holder && holder->is_in_map && server_is_up(holder->server) &&
           holder->server->failures == 0 && !holder->refuses_map &&
           !(holder->poll.is_pending && /* `timeout` may be long */
             clock_now() >= holder->poll.asked_at + tracker_lease(holder->tracker) / 2);
}

static bool is_for(const struct list_reader *reader, const struct site *site)
{
    return strcmp(reader->server.text, site->server->address.text) == 0;
}

bool list_reader_takes_records(const struct list_reader *reader, const struct site *site)
{
    return is_for(reader, site) &&
           site_can_hold_lists(tracker_site(reader->tracker, &reader->holder));
}

static void key_of(const struct list_reader *reader, char key[OWN_KEY_SIZE])
{
    char suffix[32];
    snprintf(suffix, sizeof suffix, LIST_INDEX_SUFFIX "/%08" PRIx32, reader->id);
    tracker_key(key, suffix);
}

static uint32_t stamp_before_all(const struct site *site)
{
    return site->server->ledger->missed.last_stamp - INT32_MAX / 2;
}

/* Another proxy has deleted them. A record of a write that has skipped the server must stay. */
static void drop_listed(struct list_reader *emptied, struct site *site)
{
    struct ledger *ledger = site->server->ledger;
    if (ledger->map.presence != PRESENCE_IN || invalidate_is_possible(site->server))
        return;
    site->server->map.reached_by_others = true;
    if (emptied->may_be_undone || ledger->abandoned.count > 0) {
        emptied->listed_stamp = stamp_before_all(site); /* so they are passed on again */
        return;
    }
    uint32_t relayed_until = emptied->imported_stamp;
    /* Some may have come from another list, so they go with the last that is emptied. */
    FOR_EACH_READER (site->tracker) {
        if (reader == emptied || reader->size == 0 || !is_for(reader, site))
            continue;
        if (stamp_is_after(emptied->imported_stamp, reader->imported_stamp))
            reader->imported_stamp = emptied->imported_stamp;
        relayed_until = stamp_before_all(site);
    }
    struct record_batch batch =
        record_batch_listed(&ledger->missed, emptied->listed_stamp, relayed_until);
    for (const struct picked *picked = batch.list; picked != batch.list + batch.count; picked++)
        missed_remove(&ledger->missed, picked->key, picked->length, picked->record.stamp);
    free(batch.list);
}

static uint32_t space_of(const struct site *site, const char *key, size_t length)
{
    const struct layout *layout = current_view->layout;
    FOR_EACH_POOL (site->tracker, layout)
        if (layout_has_port(layout, pool) &&
            snapshot_pool_uses(current_view->snapshot, pool, site->server))
            return layout_space_of(layout, pool, key, length);
    return 0;
}

static void import_loss(const struct site *site, bool is_flush)
{
    struct ledger *ledger = site->server->ledger;
    (is_flush ? ledger_miss_flush : ledger_lose_track)(ledger);
    FOR_EACH_READER (site->tracker)
        if (list_reader_takes_records(reader, site))
            reader->listed_losses = ledger->losses.count;
}

static void import_line(struct list_reader *reader, struct site *site, struct span line)
{
    struct ledger *ledger = site->server->ledger;
    uint32_t writer;
    char key[2 * KEY_MAX];
    if (!text_to_u32(span_next_word(&line), &writer) || writer == identity.id)
        return;
    struct span word = span_next_word(&line);
    if (span_starts_with(word, LOSS)) {
        import_loss(site, span_is(word, LOST_FLUSH));
        return;
    }
    size_t length = word.length > 0 && word.length <= sizeof key ? text_decode_key(word, key) : 0;
    if (length == 0 || length > KEY_MAX)
        return;
    struct missed_record record = {.space = space_of(site, key, length), .origin = MISSED_RELAYED};
    if (!missed_add(&ledger->missed, key, length, record))
        ledger_lose_track(ledger);
    reader->imported_stamp = ledger->missed.last_stamp;
}

static void import(struct list_reader *reader, struct site *site, struct span text)
{
    struct span rest = span_after(text, MIN(reader->size, text.length));
    for (const char *end; rest.length > 0 && (end = memchr(rest.start, '\n', rest.length));) {
        size_t length = (size_t)(end - rest.start);
        import_line(reader, site, (struct span){rest.start, length});
        rest = span_after(rest, length + 1);
    }
    reader->filled_at = reader->size > 0 ? reader->filled_at : clock_now();
    reader->size = text.length;
}

/* Returns the site of the list's server, or NULL if the list no longer matters. */
static struct site *end_call(struct list_reader *reader)
{
    if (--reader->calls == 0 && !reader->tracker) {
        free(reader);
        return NULL;
    }
    return reader->tracker ? tracker_site(reader->tracker, &reader->server) : NULL;
}

static void on_read(void *context, const struct own_reply *reply);

static void read_list(struct list_reader *reader, bool with_value)
{
    char key[OWN_KEY_SIZE];
    key_of(reader, key);
    const struct site *holder = tracker_site(reader->tracker, &reader->holder);
    if (!holder)
        return;
    reader->calls++;
    reader->read_at = clock_now();
    own_read(holder->server, key, with_value, on_read, reader);
}

/* What this proxy has appended may not have been seen, or may be gone. */
static void note_generation(struct list_reader *reader, struct site *site,
                            const struct own_reply *reply)
{
    bool has_item = reply->result == OWN_YES;
    if (has_item && reader->has_item && reply->flags == reader->generation) {
        reader->listed_stamp = reader->sent_stamp;
        return;
    }
    if (has_item && reader->has_item && reply->flags - reader->generation < GENERATIONS_MAX)
        drop_listed(reader, site);
    else if (reader->has_item)
        reader->listed_stamp = stamp_before_all(site);
    reader->sent_stamp = reader->listed_stamp;
    reader->has_item = has_item;
    reader->generation = reply->flags;
    reader->size = reader->listed_losses = 0;
    reader->may_be_undone = false;
}

static void on_read(void *context, const struct own_reply *reply)
{
    struct list_reader *reader = context;
    struct site *site = end_call(reader);
    if (!site)
        return;
    if (reply->result == OWN_FAILED || reply->result == OWN_REFUSED) {
        reader->sent_stamp = reader->listed_stamp;
        reader->is_read = true;
        return;
    }
    note_generation(reader, site, reply);
    if (reply->has_value) {
        import(reader, site, reply->value);
        reader->token = reply->token;
    } else if (reader->has_item && (reply->token != reader->token || reply->token == 0)) {
        read_list(reader, true);
        return;
    }
    reader->is_read = true;
    if (reader->size > 0)
        reader->used_at = clock_now();
}

static void on_stored(void *context, const struct own_reply *reply)
{
    struct list_reader *reader = context;
    struct site *site = end_call(reader);
    if (!site)
        return;
    reader->is_refused = reply->result == OWN_REFUSED;
    if (reply->result != OWN_YES) {
        reader->sent_stamp = reader->listed_stamp;
        reader->listed_losses = 0;
    }
}

static void store(struct list_reader *reader, const struct site *holder, enum verb verb,
                  struct own_item item)
{
    char key[OWN_KEY_SIZE];
    key_of(reader, key);
    reader->calls++;
    reader->used_at = clock_now();
    own_store(holder->server, verb, key, item, on_stored, reader);
    read_list(reader, false);
}

static void append_unsent(struct list_reader *reader, struct site *site, const struct site *holder)
{
    enum { LINE_MAX_SIZE = 16 + 2 * KEY_MAX };
    struct record_batch batch =
        record_batch_next(&site->server->ledger->missed, reader->sent_stamp);
    char *text = xcalloc(batch.count + 1, LINE_MAX_SIZE);
    char *end = text;
    for (const struct picked *picked = batch.list; picked != batch.list + batch.count; picked++) {
        end = text_put(text_put_unsigned(end, identity.id), " ");
        end = text_put(text_put_base64(end, picked->key, picked->length), "\n");
    }
    reader->sent_stamp = batch.own_until;
    if (batch.count > 0)
        store(reader, holder, VERB_APPEND,
              (struct own_item){.value = {text, (size_t)(end - text)}});
    free(text);
    free(batch.list);
}

static void append_loss(struct list_reader *reader, const struct site *site,
                        const struct site *holder)
{
    const struct ledger *ledger = site->server->ledger;
    char line[32];
    reader->listed_losses = ledger->losses.count;
    int length = snprintf(line, sizeof line, "%" PRIu32 " %s\n", identity.id,
                          ledger->losses.has_flush ? LOST_FLUSH : LOSS);
    store(reader, holder, VERB_APPEND, (struct own_item){.value = {line, (size_t)length}});
}

bool site_has_held_loss(const struct site *site)
{
    return site->tracker->is_held_up && site->is_in_map && outages_lack_loss(site);
}

/* While the map names this proxy, nobody reads the server until it has replayed its records. */
bool site_has_unsent(const struct site *site, uint32_t after)
{
    const struct ledger *ledger = site->server->ledger;
    const struct outage *outage = map_outage(site->tracker->map, &site->server->address);
    return site->is_in_map && ledger->missed.count > 0 && ledger->missed.last_stamp != after &&
           (!invalidate_is_possible(site->server) || site->server->answering_since == 0) &&
           !(outage && (outage_has_debtor(outage, identity.id, outage->debtor_count) ||
                        outage_has_debtor(outage, MAP_ANYBODY, outage->debtor_count)));
}

uint32_t site_listed_stamp(const struct site *site)
{
    uint32_t listed = stamp_before_all(site);
    FOR_EACH_READER (site->tracker)
        if (is_for(reader, site) && stamp_is_after(reader->listed_stamp, listed))
            listed = reader->listed_stamp;
    return listed;
}

bool list_reader_is_full(const struct list_reader *reader)
{
    return reader->size >= FULL_SIZE || reader->is_refused;
}

void list_reader_advance(struct list_reader *reader)
{
    struct site *site = tracker_site(reader->tracker, &reader->server);
    const struct site *holder = tracker_site(reader->tracker, &reader->holder);
    if (reader->calls > 0 || !site || !holder || !server_is_up(holder->server))
        return;
    const struct ledger *ledger = site->server->ledger;
    reader->may_be_undone |= ledger->abandoned.count > 0;
    bool has_loss = site_has_held_loss(site) && reader->listed_losses != ledger->losses.count;
    bool sends =
        reader->is_read && site_can_hold_lists(holder) &&
        (has_loss || (reader->size < FULL_SIZE && site_has_unsent(site, reader->sent_stamp)));
    bool is_due =
        reader->size == 0 || clock_now() >= reader->used_at + reader->tracker->map->lease / 16;
    if (sends && !reader->has_item)
        store(reader, holder, VERB_ADD, (struct own_item){.flags = map_random_id()});
    else if (sends && is_due && has_loss)
        append_loss(reader, site, holder);
    else if (sends && is_due)
        append_unsent(reader, site, holder);
    else if (reader->size > 0 && ledger->missed.count == 0 && !ledger_has_untold_loss(ledger) &&
             invalidate_is_possible(site->server) && site->server->answering_since)
        store(reader, holder, VERB_CAS,
              (struct own_item){.flags = reader->generation + 1, .token = reader->token});
    else if (clock_now() >= reader->read_at + reader->tracker->map->lease / 4)
        read_list(reader, !reader->is_read);
}

void list_reader_start(uint32_t id, const struct site *site, const struct site *holder)
{
    struct tracker *tracker = holder->tracker;
    struct list_reader *reader = xmalloc(sizeof *reader);
    *reader = (struct list_reader){.tracker = tracker,
                                   .id = id,
                                   .server = site->server->address,
                                   .holder = holder->server->address,
                                   .sent_stamp = stamp_before_all(site),
                                   .listed_stamp = stamp_before_all(site),
                                   .used_at = clock_now()};
    LIST_INSERT_HEAD(&tracker->readers, reader, entry);
}

void list_reader_drop(struct list_reader *reader)
{
    LIST_REMOVE(reader, entry);
    reader->tracker = NULL;
    if (reader->calls == 0)
        free(reader);
}
