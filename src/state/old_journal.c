/*
 * A snapshot in version 1 is, in this order:
 *
 *   servers     their ids
 *   layouts     each once, the snapshot's own first; the rest refers to them by number
 *   eras        a layout, and for each of its pools the layouts that it handed over from
 *   hand-overs  one for each pool
 *   marks       a list for each server; their tokens are in entries of their own
 */
#include "state/old_journal.h"

#include <sodium.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/json.h"
#include "map/naming.h"
#include "state/old_release.h"

enum {
    /*                      subject   first      second */
    OLD_WATERMARK = 3, /* ledger    watermark  token */
    OLD_MISSED_FLUSH,  /* ledger    due        FLUSH_ flags */
    OLD_SNAPSHOT = 6,
    OLD_DELAYED_FLUSH, /*           due */
    OLD_KIND_LAST = 10,
};

enum { FLUSH_MISSED = 1, FLUSH_DELAYED_MISSED = 2 };
enum { POOL_PORT_ONLY = 1, POOL_HAS_MIRROR = 2 };
enum { PREVIOUS_MAX = 8, MARKS_MAX = 32 };

/*
 * A ledger's numbers: the token of each watermark by its id, of which 0 hides every key; and these.
 */
#define BLANKET 0
#define FLUSH_DUE (UINT64_MAX - 1)
#define FLUSH_FLAGS UINT64_MAX
#define PENDING UINT64_MAX /* a token that the server had yet to give */

static struct {
    struct seal seal;
    struct ledger *(*ledger_of)(uint32_t id);
    json_t *numbers; /* by today's id of their ledger, and their own */
    json_t *spread;  /* spaces, by a ledger's id and a key */
    struct encoder snapshot;
    uint64_t flush_due;
    uint64_t clock_shift;

    /* Read from the snapshot. */
    struct decoder in;
    json_t *layouts;   /* placements, whose pools may have "mirror" and "share" */
    json_t *eras;      /* as old_copies_add() takes them */
    json_t *previous;  /* by a pool's name, the layouts that may still have keys for it */
    json_t *marks;     /* [ledger, watermark], and its era if it has one */
    json_t *addresses; /* those in the maps, as keys */
} old;

static struct decoder *const in = &old.in;

static void set_number(uint32_t stored_ledger, uint64_t id, uint64_t number)
{
    uint64_t key[] = {old.ledger_of(stored_ledger)->id, id};
    json_object_setn_new_nocheck(old.numbers, (const char *)key, sizeof key,
                                 json_integer((json_int_t)number));
}

static uint64_t get_number(const struct ledger *ledger, uint64_t id, uint64_t otherwise)
{
    uint64_t key[] = {ledger->id, id};
    const json_t *number = json_object_getn(old.numbers, (const char *)key, sizeof key);
    return number ? (uint64_t)json_integer_value(number) : otherwise;
}

void old_journal_begin(const struct seal *seal, struct ledger *(*ledger_of)(uint32_t id))
{
    old.seal = *seal;
    old.ledger_of = ledger_of;
    old.numbers = json_object();
    old.spread = json_object();
    old.layouts = json_array();
    old.eras = json_array();
    old.previous = json_object();
    old.marks = json_array();
    old.addresses = json_object();
}

void old_journal_end(void)
{
    json_t *all[] = {old.numbers,  old.spread, old.layouts,  old.eras,
                     old.previous, old.marks,  old.addresses};
    for (size_t i = 0; i < ARRAY_LENGTH(all); i++)
        json_decref(all[i]);
    encoder_free(&old.snapshot);
    memset(&old, 0, sizeof old);
}

/* Another proxy may have copied such a key from that server to any other. */
static void note_spread(const struct entry *entry)
{
    struct encoder key = {0};
    encode_number(&key, entry->subject);
    encode_raw(&key, entry->bytes);
    if (entry->kind == ENTRY_RECORD && entry->first >> 32 && entry->bytes.length <= KEY_MAX)
        json_object_setn_new_nocheck(old.spread, key.bytes, key.length,
                                     json_integer((json_int_t)(entry->second >> 32)));
    else
        json_object_deln(old.spread, key.bytes, key.length);
    encoder_free(&key);
}

static void record_spread(struct ledger *ledger)
{
    for (void *each = json_object_iter(old.spread); each;
         each = json_object_iter_next(old.spread, each)) {
        struct decoder key = {.rest = {json_object_iter_key(each), json_object_iter_key_len(each)}};
        decode_number(&key);
        uint32_t space = (uint32_t)json_integer_value(json_object_iter_value(each));
        if (key.rest.length > 0)
            missed_add(&ledger->missed, key.rest.start, key.rest.length,
                       (struct missed_record){.space = space});
    }
}

bool old_journal_read(const struct entry *entry)
{
    int kind = (int)entry->kind;
    if (kind == ENTRY_RECORD || kind == ENTRY_CLEANED) {
        note_spread(entry);
    } else if (kind == OLD_WATERMARK) {
        set_number(entry->subject, entry->first, entry->second);
    } else if (kind == OLD_MISSED_FLUSH) {
        set_number(entry->subject, FLUSH_DUE, entry->first);
        set_number(entry->subject, FLUSH_FLAGS, entry->second);
    } else if (kind == OLD_SNAPSHOT) {
        old.snapshot.length = 0;
        encode_raw(&old.snapshot, entry->bytes);
    } else if (kind == OLD_DELAYED_FLUSH) {
        old.flush_due = entry->first;
    }
    return kind >= ENTRY_RECORD && kind <= OLD_KIND_LAST;
}

/* How long it is until an instant of the writer's; 0 if that is past, or was 0. */
static uint64_t time_until(uint64_t instant)
{
    if (instant == 0 || instant == UINT64_MAX)
        return instant;
    return (uint64_t)MAX((int64_t)(instant + old.clock_shift - clock_now()), 0);
}

static json_t *read_text(void)
{
    struct span text = decode_bytes(in);
    json_t *json = json_stringn(text.length ? text.start : "", text.length);
    decoder_expect(in, json && strlen(json_string_value(json)) == text.length);
    return json ? json : json_string("");
}

static json_t *read_list(json_t *(*read_element)(void))
{
    json_t *list = json_array();
    for (size_t left = decode_count(in); left > 0; left--)
        json_array_append_new(list, read_element());
    return list;
}

static void skip_numbers(size_t count)
{
    for (; count > 0; count--)
        decode_number(in);
}

static json_t *read_server(void)
{
    json_t *server = json_object();
    put(server, "address", read_text());
    put(server, "name", read_text());
    put(server, "zone", read_text());
    put_count(server, "weight", decode_number(in));
    return server;
}

static void read_rules(json_t *pool)
{
    static const char *const distributions[] = {"ring", "ketama", "ketama_unweighted", "modula"};
    put(pool, "distribution",
        json_string(distributions[decode_at_most(in, ARRAY_LENGTH(distributions) - 1)]));
    put_count(pool, "vnodes", decode_number(in));
    put(pool, "hash", read_text());
    char tag[3] = "";
    tag[0] = (char)decode_at_most(in, UINT8_MAX);
    tag[1] = (char)decode_at_most(in, UINT8_MAX);
    put(pool, "hash_tag", json_string(tag));
    put(pool, "hash_skip_prefix", read_text());
    struct span digest = decode_bytes(in);
    char hex[2 * crypto_generichash_BYTES_MIN + 1] = "";
    if (digest.length > 0 && decoder_expect(in, digest.length == crypto_generichash_BYTES_MIN))
        sodium_bin2hex(hex, sizeof hex, (const unsigned char *)digest.start, digest.length);
    put(pool, "hash_key_digest", json_string(hex));
}

static json_t *read_pool(void)
{
    json_t *pool = json_object();
    put(pool, "name", read_text());
    put(pool, "prefixes", read_list(read_text));
    uint64_t flags = decode_at_most(in, POOL_PORT_ONLY | POOL_HAS_MIRROR);
    put(pool, "port_only", json_boolean(flags & POOL_PORT_ONLY));
    if (flags & POOL_HAS_MIRROR) {
        put(pool, "mirror", read_text());
        put_count(pool, "share", decode_at_most(in, INT64_MAX));
    }
    put_count(pool, "replicas", decode_number(in));
    uint64_t failover = decode_number(in);
    if (failover)
        put_count(pool, "failover_ms", failover / MILLISECOND);
    put(pool, "discover", read_text());
    read_rules(pool);
    put(pool, "servers", read_list(read_server));
    put(pool, "discovered", read_list(read_text));
    return pool;
}

static void read_layout(const struct config *config)
{
    json_t *pools = read_list(read_pool);
    FOR_EACH_ELEMENT (pool, pools) {
        skip_numbers(decode_count(in)); /* the servers' ledgers */
        /* Version 1 left these to the file. */
        const struct pool_config *own = config_pool_named(config, naming_name(pool));
        put_count(pool, "handover_ms", (own ? own : config->pools)->handover / MILLISECOND);
        put(pool, "sweep", json_boolean((own ? own : config->pools)->sweep));
    }
    decoder_expect(in, !placement_check(pools));
    json_array_append_new(old.layouts, pools);
}

/* The first pool that has `text` in this field, or NULL. */
static json_t *find_pool(const json_t *pools, const char *field, const char *text)
{
    FOR_EACH_ELEMENT (pool, pools)
        if (text_in(pool, field) && strcmp(text_in(pool, field), text) == 0)
            return pool;
    return NULL;
}

/* A new array of the layout's pools that are no mirrors, as a map has them. */
static json_t *served_pools(const json_t *layout)
{
    json_t *pools = json_array();
    FOR_EACH_ELEMENT (pool, layout) {
        if (find_pool(layout, "mirror", naming_name(pool)))
            continue;
        json_array_append_new(pools, pool = json_copy(pool));
        json_object_del(pool, "mirror");
        json_object_del(pool, "share");
    }
    return pools;
}

/* Reads a number, and returns that element of `table`; or NULL. */
static json_t *read_reference(const json_t *table)
{
    json_t *element = json_array_get(table, decode_number(in));
    decoder_expect(in, element != NULL);
    return element;
}

static void read_era(void)
{
    const json_t *layout = read_reference(old.layouts);
    json_t *kept = json_pack("[{s:o}]", "pools", served_pools(layout));
    FOR_EACH_ELEMENT (pool, layout) {
        const char *name = naming_name(pool);
        for (size_t left = decode_at_most(in, PREVIOUS_MAX); left > 0; left--)
            json_array_append_new(kept, json_pack("{s:s, s:o}", "for", name, "pools",
                                                  served_pools(read_reference(old.layouts))));
        if (text_in(pool, "mirror"))
            json_array_append_new(kept,
                                  json_pack("{s:s, s:I, s:[O]}", "for", name, "share",
                                            integer_in(pool, "share"), "pools",
                                            find_pool(layout, "name", text_in(pool, "mirror"))));
    }
    json_array_append_new(old.eras, kept);
}

static void read_handover(const char *pool)
{
    if (!decode_at_most(in, 1))
        return;
    json_t *previous = json_array();
    for (size_t left = decode_at_most(in, PREVIOUS_MAX); left > 0; left--)
        json_array_append(previous, read_reference(old.layouts));
    skip_numbers(decode_count(in)); /* two lists of servers */
    skip_numbers(decode_count(in));
    skip_numbers(2); /* whether it is held open, and its start */
    uint64_t moves_until = decode_number(in);
    skip_numbers(4); /* the end of its deletes, and three counts */
    bool is_swept = decode_number(in) > 0;
    if (is_swept || time_until(moves_until) == 0)
        json_array_clear(previous);
    put(old.previous, pool, previous);
}

static void read_marks(void)
{
    json_int_t ledger = (json_int_t)decode_at_most(in, UINT32_MAX);
    for (size_t left = decode_at_most(in, MARKS_MAX); left > 0; left--) {
        json_int_t id = (json_int_t)decode_at_most(in, UINT32_MAX);
        json_t *era = decode_at_most(in, 1) ? read_reference(old.eras) : NULL;
        json_array_append_new(old.marks, json_pack("[IIO*]", ledger, id, era));
    }
}

static bool hands_over_from(const json_t *pool, const json_t *layout)
{
    FOR_EACH_ELEMENT (previous, json_object_get(old.previous, naming_name(pool)))
        if (previous == layout)
            return true;
    return false;
}

/*
 * A map hands over for all of its pools. So one that no longer wrote to `layout` stands in it as it
 * is now. If the prefixes have changed, that is not possible, and the keys there become misses.
 */
static json_t *as_other(const json_t *current, const json_t *layout)
{
    json_t *earlier = served_pools(layout);
    json_t *mixed = json_array();
    bool all_hand_over = true;
    bool has_same_prefixes = json_array_size(earlier) == json_array_size(current);
    FOR_EACH_ELEMENT (pool, current) {
        json_t *former = find_pool(earlier, "name", naming_name(pool));
        bool is_alike =
            json_equal(json_object_get(pool, "prefixes"), json_object_get(former, "prefixes")) &&
            flag_in(pool, "port_only") == flag_in(former, "port_only");
        all_hand_over &= hands_over_from(pool, layout);
        has_same_prefixes &= is_alike;
        json_array_append(mixed, is_alike && hands_over_from(pool, layout) ? former : pool);
    }
    bool is_whole = all_hand_over && !has_same_prefixes;
    json_decref(is_whole ? mixed : earlier);
    return is_whole ? earlier : mixed;
}

static void add_flush(struct map *map)
{
    uint64_t left = time_until(old.flush_due);
    json_t *addresses = map_addresses(map);
    for (const struct server *server = NULL; (server = servers_next(server));)
        if (json_object_get(addresses, server->address.text))
            left = MAX(left, time_until(get_number(server->ledger, FLUSH_DUE, 0)));
    json_object_update_new(old.addresses, addresses);
    if (left > 0) {
        uint32_t seconds = (uint32_t)MIN((left + SECOND / 2) / SECOND, INT32_MAX);
        map_set_flush(map, (struct delayed_flush){.id = map_random_id(), .seconds = seconds});
    }
}

static void restore_ledger(struct server *server)
{
    struct ledger *ledger = server->ledger;
    uint64_t flags = get_number(ledger, FLUSH_FLAGS, 0);
    uint64_t blanket = get_number(ledger, BLANKET, 0);
    record_spread(ledger);
    if (flags & FLUSH_MISSED ||
        (flags & FLUSH_DELAYED_MISSED && time_until(get_number(ledger, FLUSH_DUE, 0)) == 0))
        ledger_miss_flush(ledger);
    else if (blanket == PENDING)
        ledger_lose_track(ledger);
    else if (blanket)
        old_copies_add(server, blanket, NULL);
    FOR_EACH_ELEMENT (mark, old.marks) {
        json_int_t owner, id;
        json_unpack(mark, "[II]", &owner, &id);
        uint64_t token = get_number(ledger, (uint64_t)id, PENDING);
        if (token && old.ledger_of((uint32_t)owner) == ledger)
            old_copies_add(server, token, json_array_get(mark, 2));
    }
}

bool old_journal_apply(const struct config *config, uint64_t boot)
{
    /* Within one boot the monotonic clock runs on, whatever is done to the time of day. */
    uint64_t monotonic = clock_monotonic();
    uint64_t epoch = (uint64_t)time(NULL) * SECOND - clock_refresh();
    old.clock_shift =
        boot != 0 && old.seal.boot == boot ? clock_now() - monotonic : old.seal.epoch - epoch;
    in->rest = encoder_span(&old.snapshot);
    size_t server_count = decode_count(in);
    skip_numbers(server_count);
    for (size_t left = decode_count(in); left > 0; left--)
        read_layout(config);
    for (size_t left = decode_count(in); left > 0; left--)
        read_era();
    const json_t *own = json_array_get(old.layouts, 0);
    FOR_EACH_ELEMENT (pool, own)
        read_handover(naming_name(pool));
    for (; server_count > 0; server_count--)
        read_marks();
    if (!decoder_expect(in, own && in->rest.length == 0))
        return false;

    json_t *placements = json_pack("[o]", served_pools(own));
    FOR_EACH_ELEMENT (layout, old.layouts)
        json_array_append_new(placements, as_other(json_array_get(placements, 0), layout));
    old_release_remember(placements, config, add_flush);
    json_decref(placements);
    for (struct server *server = NULL; (server = servers_next(server));)
        if (json_object_get(old.addresses, server->address.text))
            restore_ledger(server);
    return true;
}
