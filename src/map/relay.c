#include "map/relay.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

#include "backend/abandoned.h"
#include "base/alloc.h"
#include "job/invalidate.h"
#include "job/unplaced.h"

enum {
    BATCH_KEYS = 1024,
    FULL_SIZE = 256 << 10,     /* with one more batch, it still fits into an item of 1 MB */
    GENERATIONS_MAX = 1 << 16, /* that a list can have gone on by; else it is a new item */
    IDLE_LEASES = 4,
};

/* This proxy's reading of one list. */
struct feed {
    struct follower *follower; /* NULL once the map has dropped it */
    struct missed_list list;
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
    uint64_t used_at;
};

static void key_of(const struct feed *feed, char key[OWN_KEY_SIZE])
{
    char suffix[32];
    snprintf(suffix, sizeof suffix, "/missed/%08" PRIx32, feed->list.id);
    follower_key(key, suffix);
}

static bool is_after(uint32_t stamp, uint32_t other)
{
    return (int32_t)(stamp - other) > 0;
}

/* Records that a walk has picked, since it holds their lock. */
struct batch {
    struct picked {
        struct missed_record record;
        uint8_t length;
        char key[KEY_MAX];
    } * list;
    size_t count;
    uint32_t after;
    uint32_t own_until;
    uint32_t relayed_until;
};

static void pick(struct batch *batch, const char *key, size_t length, struct missed_record record)
{
    if (batch->count % BATCH_KEYS == 0)
        batch->list = xreallocarray(batch->list, batch->count + BATCH_KEYS, sizeof *batch->list);
    struct picked *picked = &batch->list[batch->count++];
    picked->record = record;
    picked->length = (uint8_t)length;
    memcpy(picked->key, key, length);
}

static void walk(struct missed *missed, missed_visitor *visit, struct batch *batch)
{
    for (size_t cursor = 0; missed_walk(missed, &cursor, visit, batch);)
        continue;
}

static void pick_listed(const char *key, size_t length, struct missed_record record, void *context)
{
    struct batch *batch = context;
    if (record.expires_by == 0 &&
        ((record.origin == MISSED_OWN && !is_after(record.stamp, batch->own_until)) ||
         (record.origin == MISSED_RELAYED && !is_after(record.stamp, batch->relayed_until))))
        pick(batch, key, length, record);
}

/* Another proxy has deleted them. A record of a write that has skipped the server must stay. */
static void drop_listed(const struct feed *feed, struct site *site)
{
    struct ledger *ledger = site->server->ledger;
    if (ledger->map.presence != PRESENCE_IN || invalidate_is_possible(site->server))
        return;
    site->server->map.reached_by_others = true;
    if (ledger->abandoned.count > 0) /* its write may run after that deletion */
        return;
    struct batch batch = {.own_until = site->relay.listed_stamp,
                          .relayed_until = feed->imported_stamp};
    walk(&ledger->missed, pick_listed, &batch);
    for (const struct picked *picked = batch.list; picked != batch.list + batch.count; picked++)
        missed_remove(&ledger->missed, picked->key, picked->length, picked->record.stamp);
    free(batch.list);
}

static uint32_t space_of(const struct site *site, const char *key, size_t length)
{
    const struct layout *layout = current_view->layout;
    FOR_EACH_POOL (site->follower, layout)
        if (layout_has_port(layout, pool) &&
            snapshot_pool_uses(current_view->snapshot, pool, site->server))
            return layout_space_of(layout, pool, key, length);
    return 0;
}

static void import_line(struct feed *feed, struct site *site, struct span line)
{
    struct ledger *ledger = site->server->ledger;
    uint32_t writer;
    char key[2 * KEY_MAX];
    if (!text_to_u32(span_next_word(&line), &writer) || writer == identity.id)
        return;
    struct span word = span_next_word(&line);
    size_t length = word.length > 0 && word.length <= sizeof key ? text_decode_key(word, key) : 0;
    if (length == 0 || length > KEY_MAX)
        return;
    struct missed_record record = {.space = space_of(site, key, length), .origin = MISSED_RELAYED};
    if (!missed_add(&ledger->missed, key, length, record))
        ledger_lose_track(ledger);
    feed->imported_stamp = ledger->missed.last_stamp;
}

static void import(struct feed *feed, struct site *site, struct span text)
{
    struct span rest = span_after(text, MIN(feed->size, text.length));
    for (const char *end; rest.length > 0 && (end = memchr(rest.start, '\n', rest.length));) {
        size_t length = (size_t)(end - rest.start);
        import_line(feed, site, (struct span){rest.start, length});
        rest = span_after(rest, length + 1);
    }
    feed->size = text.length;
}

/* Returns the site of the list's server, or NULL if the list no longer matters. */
static struct site *end_call(struct feed *feed)
{
    if (--feed->calls == 0 && !feed->follower) {
        free(feed);
        return NULL;
    }
    return feed->follower ? follower_site(feed->follower, &feed->list.server) : NULL;
}

static void on_read(void *context, const struct own_reply *reply);

static void read_list(struct feed *feed, bool with_value)
{
    char key[OWN_KEY_SIZE];
    key_of(feed, key);
    const struct site *holder = follower_site(feed->follower, &feed->list.holder);
    if (!holder)
        return;
    feed->calls++;
    feed->read_at = clock_now();
    own_read(holder->server, key, with_value, on_read, feed);
}

/* What this proxy has appended may not have been seen, or may be gone. */
static void note_generation(struct feed *feed, struct site *site, const struct own_reply *reply)
{
    bool has_item = reply->result == OWN_YES;
    if (has_item && feed->has_item && reply->flags == feed->generation) {
        if (feed->sent_stamp == site->relay.sent_stamp)
            site->relay.listed_stamp = site->relay.sent_stamp;
        return;
    }
    if (has_item && feed->has_item && reply->flags - feed->generation < GENERATIONS_MAX)
        drop_listed(feed, site);
    else if (feed->has_item)
        site->relay.listed_stamp = site->server->ledger->missed.last_stamp - INT32_MAX / 2;
    site->relay.sent_stamp = site->relay.listed_stamp;
    feed->has_item = has_item;
    feed->generation = reply->flags;
    feed->size = 0;
}

static void on_read(void *context, const struct own_reply *reply)
{
    struct feed *feed = context;
    struct site *site = end_call(feed);
    if (!site)
        return;
    if (reply->result == OWN_FAILED || reply->result == OWN_REFUSED) {
        site->relay.sent_stamp = site->relay.listed_stamp;
        feed->is_read = true;
        return;
    }
    note_generation(feed, site, reply);
    if (reply->has_value) {
        import(feed, site, reply->value);
        feed->token = reply->token;
    } else if (feed->has_item && (reply->token != feed->token || reply->token == 0)) {
        read_list(feed, true);
        return;
    }
    feed->is_read = true;
    if (feed->size > 0)
        feed->used_at = clock_now();
}

static void on_stored(void *context, const struct own_reply *reply)
{
    struct feed *feed = context;
    struct site *site = end_call(feed);
    if (!site)
        return;
    feed->is_refused = reply->result == OWN_REFUSED;
    if (reply->result != OWN_YES)
        site->relay.sent_stamp = site->relay.listed_stamp;
}

static void store(struct feed *feed, const struct site *holder, enum verb verb,
                  struct own_item item)
{
    char key[OWN_KEY_SIZE];
    key_of(feed, key);
    feed->calls++;
    feed->used_at = clock_now();
    own_store(holder->server, verb, key, item, on_stored, feed);
    read_list(feed, false);
}

static void pick_unsent(const char *key, size_t length, struct missed_record record, void *context)
{
    struct batch *batch = context;
    if (record.origin == MISSED_OWN && record.expires_by == 0 &&
        is_after(record.stamp, batch->after) && !is_after(record.stamp, batch->own_until))
        pick(batch, key, length, record);
}

/* The next few. The stamps of records that were replaced or are gone leave gaps. */
static struct batch take_unsent(const struct site *site)
{
    struct missed *missed = &site->server->ledger->missed;
    uint32_t last = missed->last_stamp;
    struct batch batch = {.after = site->relay.sent_stamp, .own_until = last};
    walk(missed, pick_unsent, &batch);
    while (batch.count > BATCH_KEYS) {
        batch.own_until = batch.after + (batch.own_until - batch.after) / 2;
        size_t kept = 0;
        for (size_t i = 0; i < batch.count; i++)
            if (!is_after(batch.list[i].record.stamp, batch.own_until))
                batch.list[kept++] = batch.list[i];
        batch.count = kept;
    }
    return batch;
}

static void append_unsent(struct feed *feed, struct site *site, const struct site *holder)
{
    enum { LINE_MAX_SIZE = 16 + 2 * KEY_MAX };
    struct batch batch = take_unsent(site);
    char *text = xcalloc(batch.count + 1, LINE_MAX_SIZE);
    char *end = text;
    for (const struct picked *picked = batch.list; picked != batch.list + batch.count; picked++) {
        end = text_put(text_put_unsigned(end, identity.id), " ");
        end = text_put(text_put_base64(end, picked->key, picked->length), "\n");
    }
    feed->sent_stamp = site->relay.sent_stamp = batch.own_until;
    if (batch.count > 0)
        store(feed, holder, VERB_APPEND, (struct own_item){.value = {text, (size_t)(end - text)}});
    free(text);
    free(batch.list);
}

/* While the map names this proxy, nobody reads the server until it has replayed its records. */
static bool has_unsent(const struct site *site)
{
    const struct ledger *ledger = site->server->ledger;
    const struct outage *outage = map_outage(site->follower->map, &site->server->address);
    return site->is_member && ledger->missed.count > 0 &&
           ledger->missed.last_stamp != site->relay.sent_stamp &&
           (!invalidate_is_possible(site->server) || site->server->answering_since == 0) &&
           !(outage && (outage_has_debtor(outage, identity.id, outage->debtor_count) ||
                        outage_has_debtor(outage, MAP_ANYBODY, outage->debtor_count)));
}

static bool can_hold(const struct site *holder)
{
    return holder && holder->is_member && server_is_up(holder->server) &&
           holder->server->failures == 0 && !holder->is_mute;
}

static bool is_full(const struct feed *feed)
{
    return feed->size >= FULL_SIZE || feed->is_refused;
}

/* The one that this proxy appends to, or NULL. */
static struct feed *feed_for(const struct site *site)
{
    const struct follower *follower = site->follower;
    for (size_t i = 0; i < follower->relay.count; i++) {
        struct feed *feed = follower->relay.feeds[i];
        if (strcmp(feed->list.server.text, site->server->address.text) == 0 &&
            can_hold(follower_site(follower, &feed->list.holder)))
            return feed;
    }
    return NULL;
}

static void tend_feed(struct feed *feed)
{
    struct site *site = follower_site(feed->follower, &feed->list.server);
    const struct site *holder = follower_site(feed->follower, &feed->list.holder);
    if (feed->calls > 0 || !site || !holder || !server_is_up(holder->server))
        return;
    const struct ledger *ledger = site->server->ledger;
    bool sends = feed->is_read && !is_full(feed) && has_unsent(site) && feed_for(site) == feed;
    if (sends && !feed->has_item)
        store(feed, holder, VERB_ADD, (struct own_item){.flags = map_random_id()});
    else if (sends &&
             (feed->size == 0 || clock_now() >= feed->used_at + feed->follower->map->lease / 16))
        append_unsent(feed, site, holder);
    else if (feed->size > 0 && ledger->missed.count == 0 && !ledger_has_untold_loss(ledger) &&
             invalidate_is_possible(site->server) && site->server->answering_since)
        store(feed, holder, VERB_CAS,
              (struct own_item){.flags = feed->generation + 1, .token = feed->token});
    else if (clock_now() >= feed->read_at + feed->follower->map->lease / 4)
        read_list(feed, !feed->is_read);
}

static void drop_feed(struct follower *follower, size_t index)
{
    struct feed *feed = follower->relay.feeds[index];
    struct site *site = follower_site(follower, &feed->list.server);
    if (site)
        site->relay.sent_stamp = site->relay.listed_stamp =
            site->server->ledger->missed.last_stamp - INT32_MAX / 2;
    follower->relay.feeds[index] = follower->relay.feeds[--follower->relay.count];
    feed->follower = NULL;
    if (feed->calls == 0)
        free(feed);
}

static void match_feeds(struct follower *follower)
{
    const struct map *map = follower->map;
    for (size_t i = follower->relay.count; i > 0; i--) {
        bool is_named = false;
        for (size_t j = 0; j < map->list_count; j++)
            is_named |= map->lists[j].id == follower->relay.feeds[i - 1]->list.id;
        if (!is_named)
            drop_feed(follower, i - 1);
    }
    for (size_t j = 0; j < map->list_count; j++) {
        bool is_known = false;
        for (size_t i = 0; i < follower->relay.count; i++)
            is_known |= map->lists[j].id == follower->relay.feeds[i]->list.id;
        if (is_known)
            continue;
        struct feed *feed = xmalloc(sizeof *feed);
        *feed = (struct feed){.follower = follower, .list = map->lists[j], .used_at = clock_now()};
        follower->relay.feeds =
            xreallocarray(follower->relay.feeds, follower->relay.count + 1, sizeof(struct feed *));
        follower->relay.feeds[follower->relay.count++] = feed;
    }
}

void relay_tend(struct follower *follower)
{
    match_feeds(follower);
    for (size_t i = 0; i < follower->relay.count; i++)
        tend_feed(follower->relay.feeds[i]);
}

static const struct site *choose_holder(const struct site *needy)
{
    FOR_EACH_SITE (needy->follower)
        if (can_hold(site) && site->has_answered && !server_is_same(site->server, needy->server))
            return site;
    return NULL;
}

static bool has_own_records(struct site *site)
{
    struct batch batch = take_unsent(site);
    free(batch.list);
    if (batch.count == 0)
        site->relay.sent_stamp = batch.own_until;
    return batch.count > 0;
}

/* Where the keys do not fit and nobody takes them, the map has to name this proxy instead. */
static void ask_for_room(struct follower *follower, struct site *site)
{
    const struct feed *feed = feed_for(site);
    const struct site *holder = choose_holder(site);
    if (!feed && holder && has_own_records(site))
        map_add_list(follower_edit(follower), &site->server->address, &holder->server->address);
    follower->status.has_news |= feed != NULL;
    if (!feed || !is_full(feed))
        site->relay.full_since = 0;
    else if (!site->relay.full_since)
        site->relay.full_since = clock_now();
    else if (clock_now() >= site->relay.full_since + follower->map->lease / 2)
        outage_add_debtor(map_take_out(follower_edit(follower), &site->server->address),
                          identity.id);
}

void relay_amend(struct follower *follower)
{
    /* Servers may be leaving the map in this very step. */
    if (follower_next(follower)->stage != follower->map->stage)
        return;
    for (size_t i = 0; i < follower->relay.count; i++) {
        const struct feed *feed = follower->relay.feeds[i];
        follower->status.has_news |= feed->calls > 0 && !feed->is_read;
        if (feed->is_read && feed->size == 0 &&
            clock_now() >= feed->used_at + IDLE_LEASES * follower->map->lease)
            map_remove_list(follower_edit(follower), feed->list.id);
    }
    FOR_EACH_SITE (follower)
        if (has_unsent(site))
            ask_for_room(follower, site);
}

bool relay_has_read_all(const struct follower *follower)
{
    for (size_t i = 0; i < follower->relay.count; i++) {
        const struct feed *feed = follower->relay.feeds[i];
        const struct site *holder = follower_site(follower, &feed->list.holder);
        if (!feed->is_read && holder && !site_fails(holder) &&
            follower_site(follower, &feed->list.server))
            return false;
    }
    return true;
}

bool relay_needs_previous_owners(const struct follower *follower)
{
    bool is_owed = !relay_has_read_all(follower);
    FOR_EACH_SITE (follower)
        is_owed |= site->is_member && !ledger_withholds(site->server->ledger) &&
                   site->server->ledger->missed.count > 0;
    return is_owed &&
           clock_now() < follower->term_began + ABANDONED_GRACE + 2 * follower->map->lease;
}

void relay_unplace_unlisted(const struct follower *follower)
{
    FOR_EACH_SITE (follower) {
        struct missed *missed = &site->server->ledger->missed;
        struct batch batch = {.after = site->relay.listed_stamp, .own_until = missed->last_stamp};
        if (site->server->ledger->map.presence != PRESENCE_OUT)
            walk(missed, pick_unsent, &batch);
        for (const struct picked *picked = batch.list; picked != batch.list + batch.count; picked++)
            unplaced_add(picked->record.space, picked->key, picked->length);
        free(batch.list);
    }
}

void relay_stop(struct follower *follower)
{
    while (follower->relay.count > 0)
        drop_feed(follower, follower->relay.count - 1);
    free(follower->relay.feeds);
}
