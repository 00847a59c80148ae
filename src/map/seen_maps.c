#include "map/seen_maps.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/log.h"
#include "map/list_index.h"
#include "map/naming.h"

/* In leases: how long a server that refuses the map, or that another pool keeps, is left alone. */
enum { RETRY_LEASES = 3 };

static const struct own_item empty_item;

struct seen_map {
    uint32_t id;
    struct map *map; /* NULL if it is from a newer release */
};

enum showing {
    SHOWS_OURS,
    SHOWS_NOTHING,
    SHOWS_EMPTY_ITEM,
    SHOWS_LOWER,
    SHOWS_DAMAGE,
    SHOWS_FOREIGN,
    SHOWS_NEWER_FORMAT,
};

static const struct seen_map *find(const struct seen_maps *seen_maps, uint32_t id)
{
    for (size_t i = 0; i < seen_maps->count; i++)
        if (id - seen_maps->list[i].id < MAP_CLAIMS)
            return &seen_maps->list[i];
    return NULL;
}

static void add(struct seen_maps *seen_maps, struct seen_map seen)
{
    seen_maps->list = xreallocarray(seen_maps->list, seen_maps->count + 1, sizeof seen);
    seen_maps->list[seen_maps->count++] = seen;
}

bool seen_maps_lack(const struct seen_maps *seen_maps, const struct site *site)
{
    const struct map *ours = site->tracker->map;
    return site->shows != 0 && !site->is_damaged && !(ours && site_shows(site, ours)) &&
           !find(seen_maps, site->shows);
}

static void read_map(struct seen_maps *seen_maps, struct site *site, struct span text)
{
    enum map_fault fault;
    struct map *map = map_parse(text, &fault);
    site->is_damaged = map ? !site_shows(site, map) : fault == MAP_DAMAGED;
    if (!site->is_damaged) {
        add(seen_maps, (struct seen_map){.id = map ? map->id : site->shows, .map = map});
        return;
    }
    map_free(map);
    log_limited("server %s has a damaged map, which counts as none", site->server->address.text);
}

void seen_maps_note(struct seen_maps *seen_maps, struct site *site, const struct own_reply *reply)
{
    bool has_item = reply->result == OWN_YES;
    uint32_t shows = has_item ? reply->flags : 0;
    uint64_t token = has_item ? reply->token : 0;
    if (shows != site->shows || token != site->token) {
        site->is_damaged = false;
        site->refuses_map &= shows == 0;
    }
    site->is_kept_up = shows && site->since && (site->is_kept_up || token != site->token);
    site->refuses_map |= reply->result == OWN_REFUSED;
    site->evictions += site->has_item && !has_item && !site->is_flushed;
    site->is_flushed &= has_item;
    /* The value tells, and not the `cas`, since two addresses may lead to one server. */
    bool has_our_claim = reply->has_value && site->claim.hash &&
                         XXH3_64bits(reply->value.start, reply->value.length) == site->claim.hash;
    if (!site->since || site->claim.hash || site->has_item != has_item || site->shows != shows ||
        site->token != token) {
        site->since = clock_now();
        site->claim.number = has_our_claim ? site->claim.number : 0;
    }
    site->claim.hash = 0;
    site->has_item = has_item;
    site->shows = shows;
    site->token = token;
    site->lifetime = reply->lifetime;
    if (reply->has_value && seen_maps_lack(seen_maps, site))
        read_map(seen_maps, site, reply->value);
}

void seen_maps_hear(struct seen_maps *seen_maps, struct site *site, const struct own_reply *reply)
{
    const struct map *ours = site->tracker->map;
    enum map_fault fault;
    if (!reply->has_value)
        return;
    if (ours && reply->flags - ours->id < MAP_CLAIMS)
        site->server->map.is_trusted = true;
    else if (!find(seen_maps, reply->flags))
        seen_maps_keep(seen_maps, map_parse(reply->value, &fault));
}

void seen_maps_keep(struct seen_maps *seen_maps, struct map *map)
{
    if (map && !find(seen_maps, map->id))
        add(seen_maps, (struct seen_map){.id = map->id, .map = map});
    else
        map_free(map);
}

void seen_maps_prune(struct seen_maps *seen_maps, const struct tracker *tracker)
{
    for (size_t i = seen_maps->count; i > 0; i--) {
        struct seen_map *seen = &seen_maps->list[i - 1];
        bool is_shown = false;
        FOR_EACH_SITE (tracker)
            is_shown |= site->shows - seen->id < MAP_CLAIMS;
        if (!is_shown) {
            map_free(seen->map);
            *seen = seen_maps->list[--seen_maps->count];
        }
    }
    if (seen_maps->count == 0) {
        free(seen_maps->list);
        seen_maps->list = NULL;
    }
}

static const struct map *map_on(const struct seen_maps *seen_maps, const struct site *site)
{
    const struct map *ours = site->tracker->map;
    const struct seen_map *seen = find(seen_maps, site->shows);
    if (site->is_damaged)
        return NULL;
    return ours && site_shows(site, ours) ? ours : seen ? seen->map : NULL;
}

static size_t count_voters(const struct seen_maps *seen_maps, const struct tracker *tracker,
                           uint32_t lineage)
{
    size_t count = 0;
    FOR_EACH_SITE (tracker) {
        const struct map *map = site->has_answered ? map_on(seen_maps, site) : NULL;
        count += map && map->lineage == lineage && site->is_voter && site->server->map.is_trusted;
    }
    return count;
}

/* Else it is another pool's, on a server that has come into ours. */
static bool is_of_same_servers(const struct tracker *tracker, const struct map *map)
{
    json_t *addresses = map_addresses(map);
    size_t voters = 0;
    size_t named = 0;
    FOR_EACH_SITE (tracker) {
        voters += site->is_voter;
        named += site->is_voter && json_object_get(addresses, site->server->address.text);
    }
    json_decref(addresses);
    return 2 * named > voters;
}

/*
 * Running proxies keep it on a server that this one waits for, and it has just the file's pools.
 * So they are of this deployment, and have started on the new servers alone.
 */
static bool is_awaited(const struct seen_maps *seen_maps, const struct tracker *tracker,
                       const struct map *map)
{
    FOR_EACH_SITE (tracker)
        if (!site->is_in_map && site->is_kept_up && map_on(seen_maps, site) == map)
            return map->current.id == tracker->wanted_id &&
                   naming_has_pool(map->current.pools,
                                   naming_name(json_array_get(tracker->wanted.pools, 0)));
    return false;
}

/* Of two lineages, the one on more servers wins, so that every proxy picks the same. */
const struct map *seen_maps_best(const struct seen_maps *seen_maps, const struct tracker *tracker,
                                 bool (*may_take)(const struct tracker *, const struct map *))
{
    const struct map *ours = tracker->map;
    const struct map *best = ours;
    /* The second pass finds the highest map of the lineage that has won the first. */
    for (size_t i = 0; i < 2 * seen_maps->count; i++) {
        const struct map *map = seen_maps->list[i % seen_maps->count].map;
        if (!map)
            continue;
        bool wins = best && map_outranks(map, best);
        if (!best || map->lineage != best->lineage) {
            size_t count = count_voters(seen_maps, tracker, map->lineage);
            size_t rivals = best ? count_voters(seen_maps, tracker, best->lineage) : 0;
            wins = count > 0 && (count == rivals ? wins : count > rivals) &&
                   (!tracker->is_established || is_of_same_servers(tracker, map));
            wins = (wins || is_awaited(seen_maps, tracker, map)) && may_take(tracker, map);
        }
        best = wins ? map : best;
    }
    return best == ours ? NULL : best;
}

static enum showing showing_of(const struct seen_maps *seen_maps, const struct site *site)
{
    const struct map *ours = site->tracker->map;
    const struct map *map = map_on(seen_maps, site);
    if (site->shows == 0)
        return site->has_item ? SHOWS_EMPTY_ITEM : SHOWS_NOTHING;
    if (!map)
        return site->is_damaged ? SHOWS_DAMAGE : SHOWS_NEWER_FORMAT;
    if (map == ours)
        return SHOWS_OURS;
    return map->lineage == ours->lineage ? SHOWS_LOWER : SHOWS_FOREIGN;
}

static void on_stored(void *context, const struct own_reply *reply)
{
    struct site *site = context;
    if (!site_release(site) || reply->result != OWN_REFUSED)
        return;
    if (!site->refuses_map)
        log_warning("server %s does not store the map, so it cannot tell other proxies of a "
                    "change: give it room, and run it without -M",
                    site->server->address.text);
    site->refuses_map = true;
}

static void store(struct site *site, struct own_item item)
{
    struct tracker *tracker = site->tracker;
    if (site->refuses_map && clock_now() < site->retry_at)
        return;
    /* The name has moved, and another server's token may fit by chance. */
    if (site->poll.endpoint_version != site->server->endpoint_version)
        return;
    char key[OWN_KEY_SIZE];
    tracker_key(key, "");
    item.token = site->token;
    own_store(site->server, site->has_item ? VERB_CAS : VERB_ADD, key, item, on_stored,
              site_retain(site));
    if (site->refuses_map)
        site->retry_at = clock_now() + RETRY_LEASES * tracker->map->lease;
    else
        tracker_hurry(tracker, 0);
}

/* With a claim of this proxy's own, the value names it. */
static void store_map(struct site *site, const struct map *map, uint64_t claim, int32_t lifetime)
{
    struct tracker *tracker = site->tracker;
    bool is_claim = claim > map->step && claim == site->claim.number;
    struct packed_map other = {0};
    struct packed_map *packed = map == tracker->map ? &tracker->packed[is_claim] : &other;
    if (!packed->bytes) {
        struct map named = *map;
        named.claimer = is_claim ? identity.id : 0;
        *packed = map_pack(&named);
    }
    if (is_claim)
        site->claim.hash = XXH3_64bits(packed->bytes, packed->length);
    uint32_t distance = (uint32_t)MIN(claim - MIN(claim, map->step), MAP_CLAIMS - 1);
    store(site, (struct own_item){.flags = map->id + distance,
                                  .lifetime = lifetime,
                                  .value = {packed->bytes, packed->length}});
    free(other.bytes);
}

uint64_t seen_maps_claim_on(const struct seen_maps *seen_maps, const struct site *site)
{
    const struct map *map = map_on(seen_maps, site);
    return map && map->lineage == site->tracker->map->lineage ? map->step + (site->shows - map->id)
                                                              : 0;
}

/* A claim's step may rely on the map under it. Only an amendment of that map agrees with it. */
static bool keeps_out(const struct seen_maps *seen_maps, const struct site *site)
{
    const struct map *map = site->tracker->map;
    return seen_maps_claim_on(seen_maps, site) > map->step && !site_shows(site, map) &&
           !map_amends(map, map_on(seen_maps, site));
}

bool seen_maps_keep_out(const struct seen_maps *seen_maps, const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        if (site_counts(site) && keeps_out(seen_maps, site))
            return true;
    return false;
}

/* Any proxy with a lease would have put its map there by now. */
static bool has_stayed_empty(struct site *site, uint64_t lease)
{
    if (site->tracker->round_began >= site->since + lease)
        return true;
    tracker_hurry(site->tracker, site->since + lease);
    return false;
}

/* To its own proxies that looks like an eviction, so they put it back if they still run. */
static void remove_foreign_map(const struct map *foreign, struct site *site)
{
    site->foreign_lease = foreign->longest_lease;
    site->has_foreign_items |= foreign->is_written;
    if (clock_now() >= site->retry_at) {
        store(site, empty_item);
        site->retry_at = clock_now() + RETRY_LEASES * site->foreign_lease;
    }
}

bool seen_maps_free_site(const struct seen_maps *seen_maps, struct site *site)
{
    enum showing showing = showing_of(seen_maps, site);
    if (showing == SHOWS_FOREIGN)
        remove_foreign_map(map_on(seen_maps, site), site);
    if (showing == SHOWS_FOREIGN || showing == SHOWS_NEWER_FORMAT)
        return false;
    if (site->foreign_lease && site->shows == 0 && !has_stayed_empty(site, site->foreign_lease))
        return false;
    site->foreign_lease = 0;
    return true;
}

/* Two proxies have started a pool at once, and that one's first map has lost. */
static bool is_rival_start(const struct seen_maps *seen_maps, const struct site *site)
{
    const struct map *map = map_on(seen_maps, site);
    return showing_of(seen_maps, site) == SHOWS_FOREIGN && map->epoch == 1 &&
           (!site->tracker->is_established || is_of_same_servers(site->tracker, map));
}

/* Returns whether the server is this pool's to use. */
static bool take_server(const struct seen_maps *seen_maps, struct site *site)
{
    struct server *server = site->server;
    enum showing showing = showing_of(seen_maps, site);
    if (showing == SHOWS_OURS || showing == SHOWS_LOWER)
        server->map.is_trusted = true;
    if (!server->map.is_trusted)
        return false;
    bool is_free = (!site->foreign_lease && is_rival_start(seen_maps, site)) ||
                   seen_maps_free_site(seen_maps, site);
    if (is_free && site->has_foreign_items && showing != SHOWS_OURS)
        ledger_lose_track(server->ledger);
    site->has_foreign_items &= !is_free;
    if (!is_free && !server->map.is_contested && showing == SHOWS_FOREIGN)
        log_limited("server %s has another pool's map, and is not used while that pool's proxies "
                    "run: if it is meant to be shared, give each deployment a `group` of its own",
                    server->address.text);
    server->map.is_contested = !is_free;
    return is_free;
}

/*
 * Where there is no item, it gets an empty one first. Otherwise:
 * 1. a proxy finds the map evicted, and freezes;
 * 2. the others change the map, and that is evicted too;
 * 3. the first wakes, adds its old map, and takes a lease from it.
 */
static enum verdict supply(const struct seen_maps *seen_maps, struct site *site, int32_t lifetime)
{
    struct tracker *tracker = site->tracker;
    const struct map *map = tracker->map;
    enum showing showing = showing_of(seen_maps, site);
    if (showing == SHOWS_OURS) {
        /* Only a store that succeeds shows that it has room again. */
        if (site->refuses_map)
            store_map(site, map, seen_maps_claim_on(seen_maps, site), lifetime);
        site->evictions = clock_now() >= site->since + map->lease ? 0 : site->evictions;
        return VERDICT_CLEAN;
    }
    enum verdict verdict =
        site->shows == 0 && tracker_has_lease(tracker) ? VERDICT_RENEWED : VERDICT_NONE;
    if (showing == SHOWS_NOTHING || showing == SHOWS_DAMAGE)
        store(site, empty_item);
    else if (keeps_out(seen_maps, site))
        verdict = VERDICT_BLOCKED;
    else if (showing != SHOWS_EMPTY_ITEM || tracker_has_lease(tracker) ||
             has_stayed_empty(site, map->longest_lease))
        store_map(site, map, site->shows ? seen_maps_claim_on(seen_maps, site) : tracker->claim,
                  lifetime);
    return site->refuses_map || (site->shows == 0 && site_loses_map(site)) ? VERDICT_CLEAN
                                                                           : verdict;
}

static void note_claims(const struct seen_maps *seen_maps, struct tracker *tracker)
{
    uint64_t highest = 0;
    FOR_EACH_SITE (tracker)
        if (site->has_answered && site->is_voter)
            highest = MAX(highest, seen_maps_claim_on(seen_maps, site));
    tracker->claim = highest ? highest : tracker->claim;
}

/* A claim whose step is never posted might as well not have been made. */
static enum verdict withdraw(const struct seen_maps *seen_maps, struct site *site, int32_t lifetime)
{
    site->claim.number = 0;
    store_map(site, map_on(seen_maps, site), site->claim.replaced, lifetime);
    return showing_of(seen_maps, site) == SHOWS_OURS ? VERDICT_RENEWED : VERDICT_NONE;
}

enum verdict seen_maps_judge(const struct seen_maps *seen_maps, struct tracker *tracker,
                             uint64_t own_claim, int32_t lifetime)
{
    enum verdict verdict = VERDICT_CLEAN;
    size_t count = 0;
    FOR_EACH_SITE (tracker) {
        if (!site->is_voter || !site->has_answered)
            continue;
        if (showing_of(seen_maps, site) == SHOWS_NEWER_FORMAT && site->server->map.is_trusted) {
            snprintf(tracker->status.refusal, sizeof tracker->status.refusal,
                     "server %.100s has a map from a newer release: upgrade this proxy",
                     site->server->address.text);
            return VERDICT_NONE;
        }
    }
    note_claims(seen_maps, tracker);
    FOR_EACH_SITE (tracker) {
        if (site->has_answered && site->is_voter && take_server(seen_maps, site)) {
            bool is_given_up = site->claim.number > tracker->map->step &&
                               site->claim.number != own_claim &&
                               seen_maps_claim_on(seen_maps, site) == site->claim.number;
            enum verdict own = (is_given_up ? withdraw : supply)(seen_maps, site, lifetime);
            verdict = MIN(verdict, own);
            count++;
        } else if (site->has_answered && site->has_left &&
                   showing_of(seen_maps, site) == SHOWS_LOWER &&
                   seen_maps_claim_on(seen_maps, site) <= tracker->map->step) {
            /* Or it would tell a later proxy that the map still names it. */
            store_map(site, tracker->map, 0, 0);
            list_index_delete(site);
        }
        site->has_left &= !site->has_answered;
        if (site->is_voter && !site->poll.is_in_round)
            verdict = MIN(verdict, VERDICT_NONE);
    }
    return count > 0 ? verdict : VERDICT_NONE;
}

void seen_maps_raise_claim(const struct seen_maps *seen_maps, struct site *site, uint64_t claim,
                           int32_t lifetime)
{
    uint64_t before = seen_maps_claim_on(seen_maps, site);
    if (before == 0 || before >= claim)
        return;
    site->claim.number = claim;
    site->claim.replaced = before;
    store_map(site, map_on(seen_maps, site), claim, lifetime);
}
