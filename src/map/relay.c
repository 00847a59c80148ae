#include "map/relay.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "backend/abandoned.h"
#include "base/json.h"
#include "job/invalidate.h"
#include "job/unplaced.h"
#include "map/list_index.h"
#include "map/outages.h"
#include "map/record_batch.h"

enum {
    FULL_SIZE = 256 << 10,     /* with one more batch, it still fits into an item of 1 MB */
    GENERATIONS_MAX = 1 << 16, /* that a list can have gone on by; else it is a new item */
    IDLE_LEASES = 4,
    LISTS_MAX = 3, /* for one server */
};

#define LOSS "*"
#define LOST_FLUSH "*flush"

/* This proxy's reading of one list. */
struct list_reader {
    struct tracker *tracker; /* NULL once the index has dropped it */
    uint32_t id;
    struct address server; /* that has missed the writes */
    struct address holder;
    unsigned calls;
    uint64_t read_at;
    bool is_read;

    bool has_item;
    bool is_refused; /* the holder would not store any more */
    uint32_t generation;
    uint64_t token;
    size_t size;
    uint32_t imported_stamp; /* of the last record that came from it */
    uint32_t sent_stamp;     /* of the last one that this proxy has appended */
    uint32_t listed_stamp;   /* of the last one that it has seen there */
    unsigned listed_losses;  /* the ledger's count when the list last covered all, or 0 */
    uint64_t used_at;
    uint64_t filled_at; /* when it was last seen to be empty no more */
    LIST_ENTRY(list_reader) entry;
};

#define FOR_EACH_READER(tracker)                                               \
    for (struct list_reader *reader = LIST_FIRST(&(tracker)->readers); reader; \
         reader = LIST_NEXT(reader, entry))

static bool can_hold(const struct site *holder)
{
    return holder && holder->is_in_map && server_is_up(holder->server) &&
           holder->server->failures == 0 && !holder->refuses_map;
}

static bool is_for(const struct list_reader *reader, const struct site *site)
{
    return strcmp(reader->server.text, site->server->address.text) == 0;
}

/* Whether this proxy appends that server's records to it. */
static bool takes_records(const struct list_reader *reader, const struct site *site)
{
    return is_for(reader, site) && can_hold(tracker_site(reader->tracker, &reader->holder));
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
static void drop_listed(const struct list_reader *emptied, struct site *site)
{
    struct ledger *ledger = site->server->ledger;
    if (ledger->map.presence != PRESENCE_IN || invalidate_is_possible(site->server))
        return;
    site->server->map.reached_by_others = true;
    if (ledger->abandoned.count > 0) /* its write may run after that deletion */
        return;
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
        if (takes_records(reader, site))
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

static bool has_held_loss(const struct site *site)
{
    return site->tracker->is_held_up && site->is_in_map && outages_lack_loss(site);
}

/* While the map names this proxy, nobody reads the server until it has replayed its records. */
static bool has_unsent(const struct site *site, uint32_t after)
{
    const struct ledger *ledger = site->server->ledger;
    const struct outage *outage = map_outage(site->tracker->map, &site->server->address);
    return site->is_in_map && ledger->missed.count > 0 && ledger->missed.last_stamp != after &&
           (!invalidate_is_possible(site->server) || site->server->answering_since == 0) &&
           !(outage && (outage_has_debtor(outage, identity.id, outage->debtor_count) ||
                        outage_has_debtor(outage, MAP_ANYBODY, outage->debtor_count)));
}

static bool is_full(const struct list_reader *reader)
{
    return reader->size >= FULL_SIZE || reader->is_refused;
}

static void advance_reader(struct list_reader *reader)
{
    struct site *site = tracker_site(reader->tracker, &reader->server);
    const struct site *holder = tracker_site(reader->tracker, &reader->holder);
    if (reader->calls > 0 || !site || !holder || !server_is_up(holder->server))
        return;
    const struct ledger *ledger = site->server->ledger;
    bool has_loss = has_held_loss(site) && reader->listed_losses != ledger->losses.count;
    bool sends = reader->is_read && can_hold(holder) &&
                 (has_loss || (!is_full(reader) && has_unsent(site, reader->sent_stamp)));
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

static void drop_reader(struct list_reader *reader)
{
    LIST_REMOVE(reader, entry);
    reader->tracker = NULL;
    if (reader->calls == 0)
        free(reader);
}

/* NULL unless the map names that address, as it is spelt. */
static const struct site *site_named(const struct tracker *tracker, const char *text)
{
    struct address address;
    const struct site *site =
        address_parse(&address, text) ? NULL : tracker_site(tracker, &address);
    return site && site->is_in_map && strcmp(address.text, text) == 0 ? site : NULL;
}

static bool is_named(const struct list_reader *reader)
{
    const struct site *site = tracker_site(reader->tracker, &reader->server);
    const struct site *holder = tracker_site(reader->tracker, &reader->holder);
    return site && site->is_in_map && holder && holder->is_in_map &&
           list_index_find(holder, reader->server.text) == reader->id;
}

static void follow_list(const struct site *holder, const char *server)
{
    struct tracker *tracker = holder->tracker;
    uint32_t id = list_index_find(holder, server);
    FOR_EACH_READER (tracker)
        if (reader->id == id)
            return;
    const struct site *site = site_named(tracker, server);
    if (!site || !id)
        return;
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

static void match_readers(struct tracker *tracker)
{
    for (struct list_reader *reader = LIST_FIRST(&tracker->readers), *next; reader; reader = next) {
        next = LIST_NEXT(reader, entry);
        if (!is_named(reader))
            drop_reader(reader);
    }
    FOR_EACH_SITE (tracker) {
        const char *server;
        json_t *id;
        if (site->is_in_map && site->index.lists)
            json_object_foreach (site->index.lists, server, id)
                follow_list(site, server);
    }
}

/* One that has refused its index is the last resort. */
static struct site *choose_holder(const struct site *needy)
{
    struct site *chosen = NULL;
    FOR_EACH_SITE (needy->tracker)
        if ((!chosen || (chosen->index.is_refused && !site->index.is_refused)) && can_hold(site) &&
            site->index.state != INDEX_UNREAD && !server_is_same(site->server, needy->server) &&
            !list_index_find(site, needy->server->address.text))
            chosen = site;
    return chosen;
}

static bool has_own_records(struct site *site)
{
    struct record_batch batch =
        record_batch_next(&site->server->ledger->missed, site->relay.checked_stamp);
    free(batch.list);
    if (batch.count == 0)
        site->relay.checked_stamp = batch.own_until;
    return batch.count > 0;
}

static size_t count_lists(const struct site *site)
{
    size_t count = 0;
    FOR_EACH_READER (site->tracker)
        count += takes_records(reader, site);
    return count;
}

/* If nobody empties a list, whoever reaches the server may be cut off from the list's holder. */
static bool needs_another_list(const struct site *site)
{
    FOR_EACH_READER (site->tracker)
        if (takes_records(reader, site) &&
            (reader->size == 0 || clock_now() < reader->filled_at + site->tracker->map->lease / 2))
            return false;
    return count_lists(site) < LISTS_MAX;
}

/* Where a list for the server is yet to be named, or NULL. */
static struct site *holder_needed(struct site *site)
{
    bool has_loss = has_held_loss(site);
    struct site *holder =
        (has_loss || has_unsent(site, site->relay.checked_stamp)) && needs_another_list(site)
            ? choose_holder(site)
            : NULL;
    return holder && (has_loss || has_own_records(site)) ? holder : NULL;
}

static void store_indexes(const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        list_index_store(site);
}

void relay_tick(struct tracker *tracker)
{
    match_readers(tracker);
    FOR_EACH_READER (tracker)
        advance_reader(reader);
    FOR_EACH_SITE (tracker) {
        struct site *holder = holder_needed(site);
        if (holder)
            list_index_add(holder, site->server->address.text);
    }
    store_indexes(tracker);
}

/* Where the keys do not fit and nobody takes them, the map has to name this proxy instead. */
static void take_out_if_full(struct tracker *tracker, struct site *site)
{
    const struct list_reader *full = NULL;
    FOR_EACH_READER (tracker) {
        bool is_behind = takes_records(reader, site) && has_unsent(site, reader->sent_stamp);
        tracker->status.has_news |= is_behind;
        full = is_behind && is_full(reader) ? reader : full;
    }
    const struct site *first_holder = count_lists(site) == 0 ? holder_needed(site) : NULL;
    tracker->status.has_news |= first_holder != NULL;
    if (!full && !(first_holder && first_holder->index.is_refused))
        site->relay.full_since = 0;
    else if (!site->relay.full_since)
        site->relay.full_since = clock_now();
    else if (clock_now() < site->relay.full_since + tracker->map->lease / 2)
        return;
    else if (tracker->is_held_up && full && !full->is_refused)
        ledger_lose_track(site->server->ledger);
    else
        outage_add_debtor(map_take_out(tracker_edit(tracker), &site->server->address), identity.id);
}

static void drop_needless_lists(struct tracker *tracker)
{
    FOR_EACH_READER (tracker) {
        tracker->status.has_news |= reader->calls > 0 && !reader->is_read;
        if (reader->is_read && reader->size == 0 &&
            clock_now() >= reader->used_at + IDLE_LEASES * tracker->map->lease)
            list_index_remove(tracker_site(tracker, &reader->holder), reader->server.text);
    }
    /* A server that has left is cleaned if it ever returns, so what it missed no longer matters. */
    FOR_EACH_SITE (tracker) {
        const char *server;
        json_t *id;
        json_object_foreach (site->index.lists, server, id)
            if (site_counts(site) && site->is_in_map && !site_named(tracker, server))
                list_index_remove(site, server);
    }
    store_indexes(tracker);
}

void relay_amend(struct tracker *tracker)
{
    /* Servers may be leaving the map in this very step. */
    if (tracker_next(tracker)->stage != tracker->map->stage)
        return;
    drop_needless_lists(tracker);
    FOR_EACH_SITE (tracker)
        if (has_unsent(site, site->relay.checked_stamp))
            take_out_if_full(tracker, site);
}

bool relay_has_read_all(const struct tracker *tracker)
{
    FOR_EACH_READER (tracker) {
        const struct site *holder = tracker_site(tracker, &reader->holder);
        if (!reader->is_read && holder && !site_fails(holder) &&
            tracker_site(tracker, &reader->server))
            return false;
    }
    return true;
}

bool relay_needs_previous_owners(const struct tracker *tracker)
{
    bool is_owed = !relay_has_read_all(tracker);
    FOR_EACH_SITE (tracker)
        is_owed |= site->is_in_map && !ledger_withholds(site->server->ledger) &&
                   site->server->ledger->missed.count > 0;
    return is_owed && clock_now() < tracker->term_began + ABANDONED_GRACE + 2 * tracker->map->lease;
}

void relay_unplace_unlisted(const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker) {
        struct ledger *ledger = site->server->ledger;
        if (ledger->map.presence == PRESENCE_OUT)
            continue;
        uint32_t listed = stamp_before_all(site);
        FOR_EACH_READER (tracker)
            if (is_for(reader, site) && stamp_is_after(reader->listed_stamp, listed))
                listed = reader->listed_stamp;
        struct record_batch batch = record_batch_unsent(&ledger->missed, listed);
        for (const struct picked *picked = batch.list; picked != batch.list + batch.count; picked++)
            unplaced_add(picked->record.space, picked->key, picked->length);
        free(batch.list);
    }
}

void relay_stop(struct tracker *tracker)
{
    for (struct list_reader *reader = LIST_FIRST(&tracker->readers), *next; reader; reader = next) {
        next = LIST_NEXT(reader, entry);
        drop_reader(reader);
    }
}
