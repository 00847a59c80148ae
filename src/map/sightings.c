#include "map/sightings.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/log.h"

/* In leases: how long a server that refuses the map, or that another pool keeps, is left alone. */
enum { RETRY_LEASES = 3 };

static const struct own_item empty_item;

struct sighting {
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

static const struct sighting *find(const struct sightings *sightings, uint32_t id)
{
    for (size_t i = 0; i < sightings->count; i++)
        if (id - sightings->list[i].id < MAP_CLAIMS)
            return &sightings->list[i];
    return NULL;
}

static void add(struct sightings *sightings, struct sighting sighting)
{
    sightings->list = xreallocarray(sightings->list, sightings->count + 1, sizeof sighting);
    sightings->list[sightings->count++] = sighting;
}

bool sightings_lack(const struct sightings *sightings, const struct site *site)
{
    const struct map *ours = site->follower->map;
    return site->shows != 0 && !site->is_damaged && !(ours && site_shows(site, ours)) &&
           !find(sightings, site->shows);
}

static void read_map(struct sightings *sightings, struct site *site, struct span text)
{
    enum map_fault fault;
    struct map *map = map_parse(text, &fault);
    site->is_damaged = map ? !site_shows(site, map) : fault == MAP_DAMAGED;
    if (!site->is_damaged) {
        add(sightings, (struct sighting){.id = map ? map->id : site->shows, .map = map});
        return;
    }
    map_free(map);
    log_limited("server %s has a damaged map, which counts as none", site->server->address.text);
}

void sightings_note(struct sightings *sightings, struct site *site, const struct own_reply *reply)
{
    bool has_item = reply->result == OWN_YES;
    uint32_t shows = has_item ? reply->flags : 0;
    uint64_t token = has_item ? reply->token : 0;
    if (shows != site->shows || token != site->token) {
        site->is_damaged = false;
        site->is_mute &= shows == 0;
    }
    site->is_mute |= reply->result == OWN_REFUSED;
    site->evictions += site->has_item && !has_item;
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
    if (reply->has_value && sightings_lack(sightings, site))
        read_map(sightings, site, reply->value);
}

void sightings_keep(struct sightings *sightings, struct map *map)
{
    if (map && !find(sightings, map->id))
        add(sightings, (struct sighting){.id = map->id, .map = map});
    else
        map_free(map);
}

void sightings_prune(struct sightings *sightings, const struct follower *follower)
{
    for (size_t i = sightings->count; i > 0; i--) {
        struct sighting *sighting = &sightings->list[i - 1];
        bool is_shown = false;
        FOR_EACH_SITE (follower)
            is_shown |= site->shows - sighting->id < MAP_CLAIMS;
        if (!is_shown) {
            map_free(sighting->map);
            *sighting = sightings->list[--sightings->count];
        }
    }
    if (sightings->count == 0) {
        free(sightings->list);
        sightings->list = NULL;
    }
}

static const struct map *map_on(const struct sightings *sightings, const struct site *site)
{
    const struct map *ours = site->follower->map;
    const struct sighting *sighting = find(sightings, site->shows);
    if (site->is_damaged)
        return NULL;
    return ours && site_shows(site, ours) ? ours : sighting ? sighting->map : NULL;
}

static size_t count_carriers(const struct sightings *sightings, const struct follower *follower,
                             uint32_t lineage)
{
    size_t count = 0;
    FOR_EACH_SITE (follower) {
        const struct map *map = site->has_answered ? map_on(sightings, site) : NULL;
        count += map && map->lineage == lineage && site->is_carrier && site->server->map.is_trusted;
    }
    return count;
}

/* Else it is another pool's, on a server that has come into ours. */
static bool is_of_same_servers(const struct follower *follower, const struct map *map)
{
    json_t *addresses = map_addresses(map);
    size_t carriers = 0;
    size_t named = 0;
    FOR_EACH_SITE (follower) {
        carriers += site->is_carrier;
        named += site->is_carrier && json_object_get(addresses, site->server->address.text);
    }
    json_decref(addresses);
    return 2 * named > carriers;
}

/* Of two lineages, the one on more servers wins, so that every proxy picks the same. */
const struct map *sightings_best(const struct sightings *sightings, const struct follower *follower,
                                 bool (*may_take)(const struct follower *, const struct map *))
{
    const struct map *ours = follower->map;
    const struct map *best = ours;
    /* The second pass finds the highest map of the lineage that has won the first. */
    for (size_t i = 0; i < 2 * sightings->count; i++) {
        const struct map *map = sightings->list[i % sightings->count].map;
        if (!map)
            continue;
        bool wins = best && map_outranks(map, best);
        if (!best || map->lineage != best->lineage) {
            size_t count = count_carriers(sightings, follower, map->lineage);
            size_t rivals = best ? count_carriers(sightings, follower, best->lineage) : 0;
            wins = count > 0 && (count == rivals ? wins : count > rivals) &&
                   (!follower->is_established || is_of_same_servers(follower, map)) &&
                   may_take(follower, map);
        }
        best = wins ? map : best;
    }
    return best == ours ? NULL : best;
}

static enum showing showing_of(const struct sightings *sightings, const struct site *site)
{
    const struct map *ours = site->follower->map;
    const struct map *map = map_on(sightings, site);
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
    if (!site->is_mute)
        log_warning("server %s does not store the map, so it cannot tell other proxies of a "
                    "change: give it room, and run it without -M",
                    site->server->address.text);
    site->is_mute = true;
}

static void store(struct site *site, struct own_item item)
{
    struct follower *follower = site->follower;
    if (site->is_mute && clock_now() < site->retry_at)
        return;
    char key[OWN_KEY_SIZE];
    follower_key(key, "");
    item.token = site->token;
    own_store(site->server, site->has_item ? VERB_CAS : VERB_ADD, key, item, on_stored,
              site_retain(site));
    if (site->is_mute)
        site->retry_at = clock_now() + RETRY_LEASES * follower->map->lease;
    else
        follower_hurry(follower, 0);
}

/* With a claim of this proxy's own, the value names it. */
static void store_map(struct site *site, const struct map *map, uint64_t claim, int32_t lifetime)
{
    struct follower *follower = site->follower;
    bool is_claim = claim && claim == site->claim.number;
    struct packed_map other = {0};
    struct packed_map *packed = map == follower->map ? &follower->packed[is_claim] : &other;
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

uint64_t sightings_claim_on(const struct sightings *sightings, const struct site *site)
{
    const struct map *map = map_on(sightings, site);
    return map && map->lineage == site->follower->map->lineage ? map->step + (site->shows - map->id)
                                                               : 0;
}

/* Any proxy with a lease would have put its map there by now. */
static bool has_stayed_empty(struct site *site, uint64_t lease)
{
    if (site->follower->round_began >= site->since + lease)
        return true;
    follower_hurry(site->follower, site->since + lease);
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

bool sightings_free_site(const struct sightings *sightings, struct site *site)
{
    enum showing showing = showing_of(sightings, site);
    if (showing == SHOWS_FOREIGN)
        remove_foreign_map(map_on(sightings, site), site);
    if (showing == SHOWS_FOREIGN || showing == SHOWS_NEWER_FORMAT)
        return false;
    if (site->foreign_lease && site->shows == 0 && !has_stayed_empty(site, site->foreign_lease))
        return false;
    site->foreign_lease = 0;
    return true;
}

/* Two proxies have started a pool at once, and that one's first map has lost. */
static bool is_rival_start(const struct sightings *sightings, const struct site *site)
{
    const struct map *map = map_on(sightings, site);
    return showing_of(sightings, site) == SHOWS_FOREIGN && map->epoch == 1 &&
           (!site->follower->is_established || is_of_same_servers(site->follower, map));
}

/* Returns whether the server is this pool's to use. */
static bool take_server(const struct sightings *sightings, struct site *site)
{
    struct server *server = site->server;
    enum showing showing = showing_of(sightings, site);
    if (showing == SHOWS_OURS || showing == SHOWS_LOWER)
        server->map.is_trusted = true;
    if (!server->map.is_trusted)
        return false;
    bool is_free = (!site->foreign_lease && is_rival_start(sightings, site)) ||
                   sightings_free_site(sightings, site);
    if (is_free && site->has_foreign_items && showing != SHOWS_OURS)
        ledger_lose_track(server->ledger);
    site->has_foreign_items &= !is_free;
    if (!is_free && !server->map.is_contested && showing == SHOWS_FOREIGN)
        log_warning("server %s has another pool's map, and is not used while that pool's proxies "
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
static enum verdict supply(const struct sightings *sightings, struct site *site, int32_t lifetime)
{
    struct follower *follower = site->follower;
    const struct map *map = follower->map;
    enum showing showing = showing_of(sightings, site);
    if (showing == SHOWS_OURS) {
        /* Only a store that succeeds shows that it has room again. */
        if (site->is_mute && site->shows == map->id)
            store_map(site, map, 0, lifetime);
        site->evictions = clock_now() >= site->since + map->lease ? 0 : site->evictions;
        return VERDICT_CLEAN;
    }
    enum verdict verdict =
        site->shows == 0 && follower_has_lease(follower) ? VERDICT_RENEWED : VERDICT_NONE;
    if (showing == SHOWS_NOTHING || showing == SHOWS_DAMAGE)
        store(site, empty_item);
    else if (sightings_claim_on(sightings, site) > map->step)
        verdict = VERDICT_BLOCKED;
    else if (showing != SHOWS_EMPTY_ITEM || follower_has_lease(follower) ||
             has_stayed_empty(site, map->longest_lease))
        store_map(site, map, site->shows ? 0 : follower->claim, lifetime);
    return site->is_mute || (site->shows == 0 && site_is_forgetful(site)) ? VERDICT_CLEAN : verdict;
}

static void note_claims(const struct sightings *sightings, struct follower *follower)
{
    uint64_t highest = 0;
    FOR_EACH_SITE (follower)
        if (site->has_answered && site->is_carrier)
            highest = MAX(highest, sightings_claim_on(sightings, site));
    follower->claim = highest ? highest : follower->claim;
}

/* A claim whose step is never posted might as well not have been made. */
static enum verdict withdraw(const struct sightings *sightings, struct site *site, int32_t lifetime)
{
    site->claim.number = 0;
    store_map(site, map_on(sightings, site), site->claim.replaced, lifetime);
    return showing_of(sightings, site) == SHOWS_OURS ? VERDICT_RENEWED : VERDICT_NONE;
}

enum verdict sightings_judge(const struct sightings *sightings, struct follower *follower,
                             uint64_t own_claim, int32_t lifetime)
{
    enum verdict verdict = VERDICT_CLEAN;
    size_t count = 0;
    FOR_EACH_SITE (follower) {
        if (!site->is_carrier || !site->has_answered)
            continue;
        if (showing_of(sightings, site) == SHOWS_NEWER_FORMAT && site->server->map.is_trusted) {
            snprintf(follower->status.refusal, sizeof follower->status.refusal,
                     "server %.100s has a map from a newer release: upgrade this proxy",
                     site->server->address.text);
            return VERDICT_NONE;
        }
    }
    note_claims(sightings, follower);
    FOR_EACH_SITE (follower) {
        if (site->has_answered && site->is_carrier && take_server(sightings, site)) {
            bool is_given_up = site->claim.number > follower->map->step &&
                               site->claim.number != own_claim &&
                               sightings_claim_on(sightings, site) == site->claim.number;
            enum verdict own = (is_given_up ? withdraw : supply)(sightings, site, lifetime);
            verdict = MIN(verdict, own);
            count++;
        } else if (site->has_answered && site->has_left &&
                   showing_of(sightings, site) == SHOWS_LOWER &&
                   sightings_claim_on(sightings, site) <= follower->map->step) {
            /* Or it would tell a later proxy that it is still a member. */
            store_map(site, follower->map, 0, 0);
        }
        site->has_left &= !site->has_answered;
    }
    return count > 0 ? verdict : VERDICT_NONE;
}

void sightings_raise_claim(const struct sightings *sightings, struct site *site, uint64_t claim,
                           int32_t lifetime)
{
    uint64_t before = sightings_claim_on(sightings, site);
    if (before == 0 || before >= claim)
        return;
    site->claim.number = claim;
    site->claim.replaced = before;
    store_map(site, map_on(sightings, site), claim, lifetime);
}
