#include "map/cleaning.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/log.h"
#include "map/key_queue.h"
#include "map/old_copies.h"
#include "placement/gains.h"

enum { AT_ONCE = 4, QUEUE_SHARE = 16 * AT_ONCE, WAVE_KEYS = 1024 };
#define PATIENCE (10 * SECOND)
#define BUSY_DELAY (50 * MILLISECOND)
#define RETRY_DELAY SECOND

struct cleaning {
    struct cleaning **slot; /* NULL once it is called off */
    struct site *site;
    enum cleaning_kind kind;
    uint64_t purpose;
    uint64_t term;
    unsigned endpoint_version;
    uint64_t advanced_in; /* the start of that round */
    uint64_t resume_at;
    uint64_t busy_since; /* of the server's crawler, or 0 */

    bool flushes;  /* next, instead of listing */
    bool has_turn; /* and a queue */
    struct keydump *dump;
    struct slice slice;
    struct key_queue queue;
    unsigned calls;
    bool must_look_again; /* at this slice */
    bool is_done;
    uint64_t deleted;
    char hindrance[REASON_SIZE];
    LIST_ENTRY(cleaning) entry;
};

static _Thread_local LIST_HEAD(, cleaning) cleanings;
static _Thread_local unsigned turns;

static void advance(struct cleaning *cleaning);

/* An item does not say which port it came through, so every way to the key counts. */
static bool is_gained(const struct site *site, const struct dumped_key *key)
{
    const struct snapshot *snapshot = current_view->snapshot;
    FOR_EACH_POOL (site->tracker, snapshot->wanted) {
        uint32_t space = layout_space_of(snapshot->wanted, pool, key->text, key->length);
        if (space && !layout_has_port(snapshot->wanted, pool))
            continue;
        const struct node *replicas[REPLICAS_MAX];
        for (size_t i = pool_replicas(pool, pool_position(pool, key->text, key->length), replicas);
             i > 0; i--)
            if (server_is_same(replicas[i - 1]->server, site->server) &&
                !routing_keeps(snapshot_routing(snapshot), replicas[i - 1]->ledger_id, space,
                               key->text, key->length))
                return true;
    }
    return false;
}

static bool is_held(const struct site *site, const struct dumped_key *key)
{
    const struct snapshot *snapshot = current_view->snapshot;
    /* A name that has moved may have another ledger than the one that the snapshot has noted. */
    uint32_t ledger_id = site->ledger_id;
    bool is_held = routing_keeps(snapshot_routing(snapshot), ledger_id, 0, key->text, key->length);
    FOR_EACH_POOL (site->tracker, snapshot->layout)
        is_held |= layout_has_port(snapshot->layout, pool) &&
                   routing_keeps(snapshot_routing(snapshot), ledger_id, pool->space, key->text,
                                 key->length);
    return is_held;
}

static void on_listed(void *context, const struct dumped_key *key)
{
    struct cleaning *cleaning = context;
    const struct site *site = cleaning->site;
    const struct old_copies *old_copies = site->server->ledger->old_copies;
    bool is_due = cleaning->kind == CLEAN_GAINS ? is_gained(site, key)
                  : cleaning->kind == CLEAN_OLD_COPIES
                      ? old_copies && old_copies->covers(old_copies, key)
                      : is_held(site, key);
    /* What it took as a stand-in may have missed a write too. */
    if (is_own_item(key->text, key->length))
        is_due = cleaning->kind != CLEAN_GAINS &&
                 span_starts_with((struct span){key->text, key->length}, OWN_STAND_IN_PREFIX);
    /* What it took as a mirror only takes up room. */
    is_due |= span_starts_with((struct span){key->text, key->length}, OWN_MIRROR_PREFIX);
    if (is_due)
        key_queue_add(&cleaning->queue, key);
}

static void end_turn(struct cleaning *cleaning, uint64_t pause)
{
    keydump_cancel(&cleaning->dump);
    key_queue_destroy(&cleaning->queue);
    turns -= cleaning->has_turn;
    cleaning->has_turn = false;
    cleaning->resume_at = clock_now() + pause;
    if (cleaning->site->tracker)
        tracker_hurry(cleaning->site->tracker, cleaning->resume_at);
}

static void finish(struct cleaning *cleaning)
{
    end_turn(cleaning, 0);
    cleaning->is_done = true;
    if (cleaning->deleted > 0)
        log_info("cleaned server %s of %zu old items", cleaning->site->server->address.text,
                 (size_t)cleaning->deleted);
}

static void release(struct cleaning *cleaning)
{
    if (cleaning->slot || cleaning->calls > 0)
        return;
    site_release(cleaning->site);
    free(cleaning);
}

static void call_off(struct cleaning *cleaning)
{
    end_turn(cleaning, RETRY_DELAY);
    LIST_REMOVE(cleaning, entry);
    *cleaning->slot = NULL;
    cleaning->slot = NULL;
    release(cleaning);
}

/* Returns whether the cleaning goes on. */
static bool end_call(struct cleaning *cleaning)
{
    cleaning->calls--;
    bool goes_on = cleaning->slot != NULL;
    release(cleaning);
    return goes_on;
}

static bool may_flush(const struct site *site)
{
    FOR_EACH_POOL (site->tracker, current_view->snapshot->wanted)
        if (pool->config->auto_flush && pool_has_server(pool, site->server))
            return true;
    return false;
}

static void on_flushed(void *context, const struct own_reply *reply)
{
    struct cleaning *cleaning = context;
    if (!end_call(cleaning))
        return;
    cleaning->flushes = reply->result == OWN_FAILED;
    if (reply->result == OWN_YES) {
        log_info("flushed server %s", cleaning->site->server->address.text);
        finish(cleaning);
    } else {
        end_turn(cleaning, cleaning->hindrance[0] || cleaning->flushes ? RETRY_DELAY : 0);
    }
}

/* A server that cannot be listed is still clean if it has no items but the map's. */
static void on_counted(void *context, const struct own_reply *reply)
{
    struct cleaning *cleaning = context;
    if (!end_call(cleaning))
        return;
    const struct site *site = cleaning->site;
    uint64_t items;
    if (text_to_u64(own_statistic(reply->value, "curr_items"), &items) &&
        items <= (uint64_t)site->has_item + (site->roll.id != 0) + (site->address.mark != 0)) {
        finish(cleaning);
        return;
    }
    cleaning->flushes = may_flush(site);
    end_turn(cleaning, cleaning->flushes ? 0 : RETRY_DELAY);
}

static void on_listing_ended(void *context, enum keydump_result result, const char *cause)
{
    struct cleaning *cleaning = context;
    cleaning->dump = NULL;
    bool stays_busy = keydump_stays_busy(&cleaning->busy_since, result);
    if (result == KEYDUMP_COMPLETE) {
        cleaning->hindrance[0] = '\0';
        advance(cleaning);
    } else if (result == KEYDUMP_REFUSED) {
        snprintf(cleaning->hindrance, sizeof cleaning->hindrance,
                 "cannot be cleaned, since it %.140s: restart it empty, or set `auto_flush = yes`",
                 cause);
        cleaning->calls++;
        own_send(cleaning->site->server, VERB_STATS, "", on_counted, cleaning);
    } else {
        if (result == KEYDUMP_FAILED)
            snprintf(cleaning->hindrance, sizeof cleaning->hindrance,
                     "cannot be cleaned for now, since it %.140s", cause);
        else if (stays_busy)
            snprintf(cleaning->hindrance, sizeof cleaning->hindrance,
                     "cannot be cleaned, since it %.140s: " KEYDUMP_BUSY_REMEDY, cause);
        end_turn(cleaning, result == KEYDUMP_BUSY ? BUSY_DELAY : RETRY_DELAY / 4);
    }
}

static void on_deleted(void *context, const struct own_reply *reply)
{
    struct cleaning *cleaning = context;
    if (!end_call(cleaning))
        return;
    /* The item has another token, which memcached may have given it without any write. */
    cleaning->must_look_again |= reply->result != OWN_YES;
    cleaning->deleted += reply->result == OWN_YES;
    advance(cleaning);
}

static void begin_turn(struct cleaning *cleaning)
{
    struct server *server = cleaning->site->server;
    if (cleaning->flushes) {
        cleaning->calls++;
        cleaning->site->is_flushed = true;
        own_send(server, VERB_FLUSH_ALL, "", on_flushed, cleaning);
        return;
    }
    turns++;
    cleaning->has_turn = true;
    cleaning->must_look_again = false;
    key_queue_init(&cleaning->queue, cleaning->slice,
                   current_view->layout->config->memory_limit / QUEUE_SHARE);
    cleaning->dump = keydump_start(server, &(struct keydump_order){.patience = PATIENCE,
                                                                   .on_key = on_listed,
                                                                   .on_end = on_listing_ended,
                                                                   .context = cleaning});
}

static void end_slice(struct cleaning *cleaning)
{
    cleaning->slice = cleaning->queue.slice;
    if (!cleaning->must_look_again)
        cleaning->slice.start += cleaning->slice.width;
    if (cleaning->slice.start < SLICE_WHOLE)
        end_turn(cleaning, cleaning->must_look_again ? BUSY_DELAY : 0);
    else
        finish(cleaning);
}

/*
 * Each item goes by the token that was listed, and only within a lease. Otherwise:
 * 1. this proxy lists a key, and freezes;
 * 2. another finishes the change, and a client takes a lock under that key;
 * 3. this one wakes, and deletes it.
 */
static void advance(struct cleaning *cleaning)
{
    const struct tracker *tracker = cleaning->site->tracker;
    if (cleaning->is_done || cleaning->dump || cleaning->calls > 0 || !tracker_has_lease(tracker) ||
        tracker->term != cleaning->term)
        return;
    if (!cleaning->has_turn) {
        if (turns < AT_ONCE && clock_now() >= cleaning->resume_at)
            begin_turn(cleaning);
        return;
    }
    struct dumped_key key;
    while (cleaning->calls < WAVE_KEYS && key_queue_take(&cleaning->queue, &key)) {
        cleaning->calls++;
        own_delete_version(cleaning->site->server, (struct span){key.text, key.length}, key.cas,
                           on_deleted, cleaning);
    }
    if (cleaning->calls == 0)
        end_slice(cleaning);
}

static struct cleaning *cleaning_new(struct cleaning **slot, struct site *site,
                                     enum cleaning_kind kind, uint64_t purpose)
{
    struct cleaning *cleaning = xmalloc(sizeof *cleaning);
    /* A flush would cost a server in the map the keys that it keeps, so that is the last resort. */
    bool loses_all = kind == CLEAN_ALL || (kind == CLEAN_GAINS && !site->is_in_map);
    *cleaning =
        (struct cleaning){.slot = slot,
                          .site = site_retain(site),
                          .kind = kind,
                          .purpose = purpose,
                          .term = site->tracker->term,
                          .endpoint_version = site->server->endpoint_version,
                          .flushes = kind == CLEAN_BY_FLUSH || (loses_all && may_flush(site)),
                          .slice.width = SLICE_WHOLE};
    LIST_INSERT_HEAD(&cleanings, cleaning, entry);
    return cleaning;
}

bool cleaning_advance(struct cleaning **slot, struct site *site, enum cleaning_kind kind,
                      uint64_t purpose)
{
    struct tracker *tracker = site->tracker;
    if (site->is_in_map &&
        !server_is_confirmed(site->server)) /* it would clean another memcached */
        return false;
    if (*slot && ((*slot)->purpose != purpose || (*slot)->kind != kind ||
                  (*slot)->endpoint_version != site->server->endpoint_version ||
                  ((*slot)->term != tracker->term && !(*slot)->is_done))) {
        call_off(*slot);
        *slot = NULL;
    }
    if (!*slot && (!tracker_view_is_current(tracker) || site->server->down))
        return false;
    if (!*slot)
        *slot = cleaning_new(slot, site, kind, purpose);
    struct cleaning *cleaning = *slot;
    cleaning->advanced_in = tracker->round_began;
    advance(cleaning);
    if (!cleaning->is_done && cleaning->hindrance[0])
        tracker_wait_for(tracker, false, site->server->address.text, "%s", cleaning->hindrance);
    return cleaning->is_done;
}

void cleanings_drop_idle(const struct tracker *tracker)
{
    for (struct cleaning *cleaning = LIST_FIRST(&cleanings), *next; cleaning; cleaning = next) {
        next = LIST_NEXT(cleaning, entry);
        if (cleaning->site->tracker == tracker && cleaning->advanced_in != tracker->round_began)
            call_off(cleaning);
    }
}

void cleanings_review(void)
{
    for (struct cleaning *cleaning = LIST_FIRST(&cleanings), *next; cleaning; cleaning = next) {
        next = LIST_NEXT(cleaning, entry);
        const struct tracker *tracker = cleaning->site->tracker;
        /* What it gains is judged by the view, which has to be the same throughout. */
        if (!tracker || cleaning->kind == CLEAN_GAINS)
            call_off(cleaning);
    }
}
