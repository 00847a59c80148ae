#include "map/relay.h"

#include <stdlib.h>

#include "backend/abandoned.h"
#include "base/json.h"
#include "job/unplaced.h"
#include "map/list_index.h"
#include "map/list_reader.h"
#include "map/record_batch.h"

enum {
    IDLE_LEASES = 4,
    LISTS_MAX = 3, /* for one server */
};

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
    if (site && id)
        list_reader_start(id, site, holder);
}

static void match_readers(struct tracker *tracker)
{
    for (struct list_reader *reader = LIST_FIRST(&tracker->readers), *next; reader; reader = next) {
        next = LIST_NEXT(reader, entry);
        if (!is_named(reader))
            list_reader_drop(reader);
    }
    FOR_EACH_SITE (tracker) {
        const char *server;
        json_t *id;
        if (site->is_in_map && site->index.lists)
            json_object_foreach (site->index.lists, server, id)
                follow_list(site, server);
    }
}

static size_t count_lists(const struct site *site)
{
    size_t count = 0;
    FOR_EACH_READER (site->tracker)
        count += list_reader_takes_records(reader, site);
    return count;
}

/*
 * Sites are in order of address, and a cut tends to part whole subnets. So each list's search
 * starts further on. One that has refused its index is the last resort.
 */
static struct site *choose_holder(const struct site *needy)
{
    const struct tracker *tracker = needy->tracker;
    size_t start = count_lists(needy) * tracker->site_count / LISTS_MAX;
    struct site *chosen = NULL;
    for (size_t i = 0; i < tracker->site_count; i++) {
        struct site *site = tracker->sites[(start + i) % tracker->site_count];
        if ((!chosen || (chosen->index.is_refused && !site->index.is_refused)) &&
            site_can_hold_lists(site) && site->index.state != INDEX_UNREAD &&
            !server_is_same(site->server, needy->server) &&
            !list_index_find(site, needy->server->address.text))
            chosen = site;
    }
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

/* If nobody empties a list, whoever reaches the server may be cut off from the list's holder. */
static bool needs_another_list(const struct site *site)
{
    FOR_EACH_READER (site->tracker)
        if (list_reader_takes_records(reader, site) &&
            (reader->size == 0 || clock_now() < reader->filled_at + site->tracker->map->lease / 2))
            return false;
    return count_lists(site) < LISTS_MAX;
}

/* Where a list for the server is yet to be named, or NULL. */
static struct site *holder_needed(struct site *site)
{
    bool has_loss = site_has_held_loss(site);
    struct site *holder =
        (has_loss || site_has_unsent(site, site->relay.checked_stamp)) && needs_another_list(site)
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
        list_reader_advance(reader);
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
        bool is_behind =
            list_reader_takes_records(reader, site) && site_has_unsent(site, reader->sent_stamp);
        tracker->status.has_news |= is_behind;
        full = is_behind && list_reader_is_full(reader) ? reader : full;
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
        if (site_has_unsent(site, site->relay.checked_stamp))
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
        struct record_batch batch = record_batch_unsent(&ledger->missed, site_listed_stamp(site));
        for (const struct picked *picked = batch.list; picked != batch.list + batch.count; picked++)
            unplaced_add(picked->record.space, picked->key, picked->length,
                         picked->record.expires_by);
        free(batch.list);
    }
}

void relay_stop(struct tracker *tracker)
{
    for (struct list_reader *reader = LIST_FIRST(&tracker->readers), *next; reader; reader = next) {
        next = LIST_NEXT(reader, entry);
        list_reader_drop(reader);
    }
}
