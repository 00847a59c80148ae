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

#include <inttypes.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "map/naming.h"
#include "state/old_release.h"

enum {
    /*                      subject   first      second */
    OLD_WATERMARK = 3, /* ledger    watermark  token */
    OLD_DEBT,          /* ledger    due        DEBT_ flags */
    OLD_SNAPSHOT = 6,
    OLD_DELAYED_FLUSH, /*           due */
    OLD_KNOWN_ENDPOINT,
    OLD_KNOWN_FILTER,
    OLD_UNWATCHED,
};

enum { DEBT_OWED = 1, DEBT_DUE_LOST = 2 };
enum { POOL_PORT_ONLY = 1, POOL_HAS_MIRROR = 2 };
enum { BLANKET = 0, PREVIOUS_MAX = 8, MARKS_MAX = 32, KEY_SIZE = 48 };
#define PENDING UINT64_MAX

struct old_journal {
    struct seal seal;
    struct ledger *(*ledger_of)(void *context, uint32_t id);
    void *context;
    json_t *numbers; /* by the names of number_key() */
    json_t *spread;  /* spaces, by a ledger's id and a key */
    struct encoder snapshot;
    uint64_t flush_due;
    uint64_t clock_shift;
    json_t *members; /* the addresses in the maps, as keys */
};

struct number_key {
    char text[KEY_SIZE];
};

/* By today's id of the ledger. */
static struct number_key number_key(const struct ledger *ledger, const char *what, uint64_t id)
{
    struct number_key key;
    snprintf(key.text, sizeof key.text, "%" PRIu32 " %s %" PRIu64, ledger->id, what, id);
    return key;
}

static void set_number(struct old_journal *old, struct number_key key, uint64_t number)
{
    json_object_set_new(old->numbers, key.text, json_integer((json_int_t)number));
}

static uint64_t get_number(const struct old_journal *old, struct number_key key, uint64_t otherwise)
{
    const json_t *number = json_object_get(old->numbers, key.text);
    return number ? (uint64_t)json_integer_value(number) : otherwise;
}

struct old_journal *old_journal_new(const struct seal *seal,
                                    struct ledger *(*ledger_of)(void *context, uint32_t id),
                                    void *context)
{
    struct old_journal *old = xmalloc(sizeof *old);
    *old = (struct old_journal){.seal = *seal,
                                .ledger_of = ledger_of,
                                .context = context,
                                .numbers = allocated(json_object()),
                                .spread = allocated(json_object()),
                                .members = allocated(json_object())};
    return old;
}

/* A member of a group may have copied such a key from that server to any other. */
static void note_spread(struct old_journal *old, const struct entry *entry)
{
    struct encoder key = {0};
    encode_number(&key, entry->subject);
    encode_raw(&key, entry->bytes);
    if (entry->kind == ENTRY_RECORD && entry->first >> 32 && entry->bytes.length <= KEY_MAX)
        json_object_setn_new_nocheck(old->spread, key.bytes, key.length,
                                     json_integer((json_int_t)(entry->second >> 32)));
    else
        json_object_deln(old->spread, key.bytes, key.length);
    encoder_free(&key);
}

static void record_spread(const struct old_journal *old, struct ledger *ledger)
{
    for (void *each = json_object_iter(old->spread); each;
         each = json_object_iter_next(old->spread, each)) {
        struct decoder in = {.rest = {json_object_iter_key(each), json_object_iter_key_len(each)}};
        decode_number(&in);
        uint32_t space = (uint32_t)json_integer_value(json_object_iter_value(each));
        if (in.rest.length > 0)
            missed_add(&ledger->missed, in.rest.start, in.rest.length,
                       (struct missed_record){.space = space});
    }
}

bool old_journal_read(struct old_journal *old, const struct entry *entry)
{
    int kind = (int)entry->kind;
    if (kind == ENTRY_RECORD || kind == ENTRY_CLEANED) {
        note_spread(old, entry);
    } else if (kind == OLD_WATERMARK) {
        const struct ledger *ledger = old->ledger_of(old->context, entry->subject);
        set_number(old, number_key(ledger, "token", entry->first), entry->second);
    } else if (kind == OLD_DEBT) {
        const struct ledger *ledger = old->ledger_of(old->context, entry->subject);
        set_number(old, number_key(ledger, "due", 0), entry->first);
        set_number(old, number_key(ledger, "debt", 0), entry->second);
    } else if (kind == OLD_SNAPSHOT) {
        old->snapshot.length = 0;
        encode_raw(&old->snapshot, entry->bytes);
    } else if (kind == OLD_DELAYED_FLUSH) {
        old->flush_due = entry->first;
    }
    return kind >= ENTRY_RECORD && kind <= OLD_UNWATCHED;
}

void old_journal_free(struct old_journal *old)
{
    if (!old)
        return;
    json_decref(old->numbers);
    json_decref(old->members);
    json_decref(old->spread);
    encoder_free(&old->snapshot);
    free(old);
}

/* How long it is until an instant of the writer's; 0 if that is past, or was 0. */
static uint64_t time_until(const struct old_journal *old, uint64_t instant)
{
    if (instant == 0 || instant == UINT64_MAX)
        return instant;
    return (uint64_t)MAX((int64_t)(instant + old->clock_shift - clock_now()), 0);
}

struct source {
    struct decoder in;
    const struct old_journal *old;
    const struct config *config;
    json_t *layouts; /* placements, with their mirrors */
    json_t *mirrors; /* for each layout: by a pool's name, [its mirror's name, the share kept] */
    json_t *eras;    /* as old_copies_add() takes them */
};

static json_t *read_text(struct decoder *in)
{
    struct span text = decode_bytes(in);
    json_t *json = json_stringn(text.length ? text.start : "", text.length);
    decoder_expect(in, json && strlen(json_string_value(json)) == text.length);
    return json ? json : json_string("");
}

static json_t *read_texts(struct decoder *in)
{
    json_t *texts = json_array();
    for (size_t left = decode_count(in); left > 0; left--)
        json_array_append_new(texts, read_text(in));
    return texts;
}

static json_t *read_number(struct decoder *in)
{
    return json_integer((json_int_t)decode_at_most(in, INT64_MAX));
}

static void skip_numbers(struct decoder *in, size_t count)
{
    for (; count > 0; count--)
        decode_number(in);
}

static void put(json_t *object, const char *key, json_t *value)
{
    json_object_set_new(object, key, value);
}

static void read_rules(struct decoder *in, json_t *pool)
{
    static const char *const distributions[] = {"ring", "ketama", "ketama_unweighted", "modula"};
    put(pool, "distribution",
        json_string(distributions[decode_at_most(in, ARRAY_LENGTH(distributions) - 1)]));
    put(pool, "vnodes", read_number(in));
    put(pool, "hash", read_text(in));
    char tag[3] = "";
    tag[0] = (char)decode_at_most(in, UINT8_MAX);
    tag[1] = (char)decode_at_most(in, UINT8_MAX);
    put(pool, "hash_tag", json_string(tag));
    put(pool, "hash_skip_prefix", read_text(in));
    struct span digest = decode_bytes(in);
    char hex[2 * crypto_generichash_BYTES_MIN + 1] = "";
    if (digest.length > 0 && decoder_expect(in, digest.length == crypto_generichash_BYTES_MIN))
        sodium_bin2hex(hex, sizeof hex, (const unsigned char *)digest.start, digest.length);
    put(pool, "hash_key_digest", json_string(hex));
}

static json_t *read_servers(struct decoder *in)
{
    json_t *servers = json_array();
    for (size_t left = decode_count(in); left > 0; left--) {
        json_t *server = json_object();
        put(server, "address", read_text(in));
        put(server, "name", read_text(in));
        put(server, "zone", read_text(in));
        put(server, "weight", read_number(in));
        json_array_append_new(servers, server);
    }
    return servers;
}

/* Version 1 left these to the file. */
static void add_settings(json_t *pool, const struct config *config)
{
    const struct pool_config *own = config->pools;
    for (size_t i = 0; i < config->pool_count; i++)
        if (strcmp(config->pools[i].name, naming_name(pool)) == 0)
            own = &config->pools[i];
    put(pool, "handover_ms", json_integer((json_int_t)(own->handover / MILLISECOND)));
    put(pool, "sweep", json_boolean(own->sweep));
}

static json_t *read_pool(struct source *source, json_t *mirrors)
{
    struct decoder *in = &source->in;
    json_t *pool = json_object();
    put(pool, "name", read_text(in));
    put(pool, "prefixes", read_texts(in));
    uint64_t flags = decode_at_most(in, POOL_PORT_ONLY | POOL_HAS_MIRROR);
    put(pool, "port_only", json_boolean(flags & POOL_PORT_ONLY));
    if (flags & POOL_HAS_MIRROR) {
        json_t *name = read_text(in);
        put(mirrors, naming_name(pool), json_pack("[oo]", name, read_number(in)));
    }
    put(pool, "replicas", read_number(in));
    uint64_t failover = decode_number(in);
    if (failover)
        put(pool, "failover_ms", json_integer((json_int_t)(failover / MILLISECOND)));
    put(pool, "discover", read_text(in));
    read_rules(in, pool);
    put(pool, "servers", read_servers(in));
    put(pool, "discovered", read_texts(in));
    add_settings(pool, source->config);
    return pool;
}

static void read_layout(struct source *source)
{
    struct decoder *in = &source->in;
    json_t *pools = json_array();
    json_t *mirrors = json_object();
    for (size_t left = decode_count(in); left > 0; left--)
        json_array_append_new(pools, read_pool(source, mirrors));
    for (size_t i = 0; i < json_array_size(pools); i++)
        skip_numbers(in, decode_count(in)); /* the members' ledgers */
    decoder_expect(in, !placement_check(pools));
    json_array_append_new(source->layouts, pools);
    json_array_append_new(source->mirrors, mirrors);
}

static json_t *pool_named(const json_t *pools, const char *name)
{
    for (size_t i = 0; name && i < json_array_size(pools); i++)
        if (strcmp(naming_name(json_array_get(pools, i)), name) == 0)
            return json_array_get(pools, i);
    return NULL;
}

/* A new array of the layout's pools that are no mirrors. */
static json_t *served_pools(const struct source *source, size_t layout)
{
    const json_t *all = json_array_get(source->layouts, layout);
    json_t *pools = json_array();
    for (size_t i = 0; i < json_array_size(all); i++) {
        json_t *pool = json_array_get(all, i);
        bool is_mirror = false;
        const char *name;
        json_t *mirror;
        json_object_foreach (json_array_get(source->mirrors, layout), name, mirror)
            is_mirror |= json_equal(json_array_get(mirror, 0), json_object_get(pool, "name"));
        if (!is_mirror)
            json_array_append(pools, pool);
    }
    return pools;
}

static size_t read_index(struct source *source, const json_t *table)
{
    uint64_t index = decode_number(&source->in);
    return decoder_expect(&source->in, index < json_array_size(table)) ? index : 0;
}

static void read_era(struct source *source)
{
    size_t layout = read_index(source, source->layouts);
    const json_t *pools = json_array_get(source->layouts, layout);
    json_t *kept = json_pack("[{s:o}]", "pools", served_pools(source, layout));
    for (size_t i = 0; i < json_array_size(pools); i++) {
        const char *name = naming_name(json_array_get(pools, i));
        for (size_t left = decode_at_most(&source->in, PREVIOUS_MAX); left > 0; left--)
            json_array_append_new(
                kept, json_pack("{s:s, s:o}", "for", name, "pools",
                                served_pools(source, read_index(source, source->layouts))));
        const json_t *mirror = json_object_get(json_array_get(source->mirrors, layout), name);
        if (mirror)
            json_array_append_new(
                kept, json_pack("{s:s, s:O, s:[O]}", "for", name, "share",
                                json_array_get(mirror, 1), "pools",
                                pool_named(pools, json_string_value(json_array_get(mirror, 0)))));
    }
    json_array_append_new(source->eras, kept);
}

/* Returns the numbers of the layouts that may still have keys for the pool. */
static json_t *read_handover(struct source *source)
{
    struct decoder *in = &source->in;
    json_t *previous = json_array();
    if (!decode_at_most(in, 1))
        return previous;
    for (size_t left = decode_at_most(in, PREVIOUS_MAX); left > 0; left--)
        json_array_append_new(previous,
                              json_integer((json_int_t)read_index(source, source->layouts)));
    skip_numbers(in, decode_count(in)); /* two lists of servers */
    skip_numbers(in, decode_count(in));
    skip_numbers(in, 2); /* whether it is held open, and its start */
    uint64_t moves_until = decode_number(in);
    skip_numbers(in, 4); /* the end of its deletes, and three counts */
    bool is_swept = decode_number(in) > 0;
    if (is_swept || time_until(source->old, moves_until) == 0)
        json_array_clear(previous);
    return previous;
}

static bool lists(const json_t *previous, size_t layout)
{
    for (size_t i = 0; i < json_array_size(previous); i++)
        if (json_integer_value(json_array_get(previous, i)) == (json_int_t)layout)
            return true;
    return false;
}

static bool takes_same_keys(const json_t *pool, const json_t *other)
{
    return json_equal(json_object_get(pool, "prefixes"), json_object_get(other, "prefixes")) &&
           json_equal(json_object_get(pool, "port_only"), json_object_get(other, "port_only"));
}

/*
 * A map hands over for all of its pools. So one that no longer wrote to `layout` stands in it as it
 * is now. If the prefixes have changed, that is not possible, and the keys there become misses.
 */
static json_t *as_other(const struct source *source, const json_t *current, const json_t *handovers,
                        size_t layout)
{
    json_t *earlier = served_pools(source, layout);
    json_t *mixed = json_array();
    bool is_all_listed = true;
    bool has_same_prefixes = json_array_size(earlier) == json_array_size(current);
    for (size_t i = 0; i < json_array_size(current); i++) {
        json_t *pool = json_array_get(current, i);
        json_t *former = pool_named(earlier, naming_name(pool));
        bool is_listed = lists(json_object_get(handovers, naming_name(pool)), layout);
        bool is_alike = former && takes_same_keys(pool, former);
        is_all_listed &= is_listed;
        has_same_prefixes &= is_alike;
        json_array_append(mixed, is_listed && is_alike ? former : pool);
    }
    bool is_whole = is_all_listed && !has_same_prefixes;
    json_decref(is_whole ? mixed : earlier);
    return is_whole ? earlier : mixed;
}

static void add_flush(struct map *map, void *context)
{
    struct old_journal *old = context;
    uint64_t left = time_until(old, old->flush_due);
    json_t *addresses = map_addresses(map);
    for (const struct server *server = NULL; (server = servers_next(server));)
        if (json_object_get(addresses, server->address.text))
            left = MAX(left,
                       time_until(old, get_number(old, number_key(server->ledger, "due", 0), 0)));
    json_object_update(old->members, addresses);
    json_decref(addresses);
    if (left > 0) {
        map->flush = map_random_id();
        map->flush_seconds = (uint32_t)MIN((left + SECOND / 2) / SECOND, INT32_MAX);
    }
}

/* Returns an array of [ledger, watermark, era or -1]. */
static json_t *read_marks(struct source *source, size_t server_count)
{
    struct decoder *in = &source->in;
    json_t *marks = json_array();
    for (; server_count > 0; server_count--) {
        json_int_t ledger = (json_int_t)decode_at_most(in, UINT32_MAX);
        for (size_t left = decode_at_most(in, MARKS_MAX); left > 0; left--) {
            json_int_t id = (json_int_t)decode_at_most(in, UINT32_MAX);
            json_int_t era =
                decode_at_most(in, 1) ? (json_int_t)read_index(source, source->eras) : -1;
            json_array_append_new(marks, json_pack("[III]", ledger, id, era));
        }
    }
    return marks;
}

static void restore_ledger(const struct source *source, struct server *server, const json_t *marks)
{
    const struct old_journal *old = source->old;
    struct ledger *ledger = server->ledger;
    uint64_t debt = get_number(old, number_key(ledger, "debt", 0), 0);
    uint64_t due = get_number(old, number_key(ledger, "due", 0), 0);
    uint64_t blanket = get_number(old, number_key(ledger, "token", BLANKET), 0);
    record_spread(old, ledger);
    if (debt & DEBT_OWED || (debt & DEBT_DUE_LOST && time_until(old, due) == 0))
        ledger_miss_flush(ledger);
    else if (blanket == PENDING)
        ledger_lose_track(ledger);
    else if (blanket)
        old_copies_add(server, blanket, NULL);
    for (size_t i = 0; i < json_array_size(marks); i++) {
        json_int_t owner, id, era;
        json_unpack(json_array_get(marks, i), "[III]", &owner, &id, &era);
        uint64_t token = get_number(old, number_key(ledger, "token", (uint64_t)id), PENDING);
        if (token && old->ledger_of(old->context, (uint32_t)owner) == ledger)
            old_copies_add(server, token, json_array_get(source->eras, (size_t)era));
    }
}

bool old_journal_apply(struct old_journal *old, const struct config *config, uint64_t boot)
{
    /* Within one boot the monotonic clock runs on, whatever is done to the time of day. */
    uint64_t epoch = (uint64_t)time(NULL) * SECOND - clock_refresh();
    old->clock_shift = boot != 0 && old->seal.boot == boot ? 0 : old->seal.epoch - epoch;
    struct source source = {{.rest = encoder_span(&old->snapshot)},
                            old,
                            config,
                            json_array(),
                            json_array(),
                            json_array()};
    struct decoder *in = &source.in;
    size_t server_count = decode_count(in);
    skip_numbers(in, server_count);
    for (size_t left = decode_count(in); left > 0; left--)
        read_layout(&source);
    for (size_t left = decode_count(in); left > 0; left--)
        read_era(&source);
    const json_t *all = json_array_get(source.layouts, 0);
    json_t *handovers = json_object();
    for (size_t i = 0; i < json_array_size(all); i++)
        put(handovers, naming_name(json_array_get(all, i)), read_handover(&source));
    json_t *marks = read_marks(&source, server_count);

    bool makes_sense = decoder_expect(in, all && in->rest.length == 0);
    json_t *current = served_pools(&source, 0);
    json_t *others = json_array();
    for (size_t i = 1; makes_sense && i < json_array_size(source.layouts); i++)
        json_array_append_new(others, as_other(&source, current, handovers, i));
    if (makes_sense)
        old_release_remember(current, others, config, add_flush, old);
    for (struct server *server = NULL; (server = servers_next(server));)
        if (json_object_get(old->members, server->address.text))
            restore_ledger(&source, server, marks);

    json_t *made[] = {current,        others,         marks,      handovers,
                      source.layouts, source.mirrors, source.eras};
    for (size_t i = 0; i < ARRAY_LENGTH(made); i++)
        json_decref(made[i]);
    return makes_sense;
}
