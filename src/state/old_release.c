#include "state/old_release.h"

#include <stdlib.h>
#include <sys/param.h>

#include "backend/view.h"
#include "base/json.h"
#include "map/maps.h"
#include "map/naming.h"
#include "map/old_copies.h"
#include "placement/gains.h"
#include "placement/mirror.h"
#include "server/lease.h"

/* One placement under which a server kept keys. */
struct keeper {
    struct layout *layout; /* NULL if it is damaged, or its secret is gone */
    const char *pool;      /* or NULL */
    json_int_t share;      /* or -1 */
};

/* All the placements that a watermark spared, as old_copies_add() was given them. */
struct era {
    struct era *next;
    json_t *kept;
    struct keeper *keepers;
    size_t count;
};

/* One watermark on one server. */
struct mark {
    struct old_copies copies;
    struct mark *next;
    const struct mark *earlier; /* of the same ledger */
    struct ledger *ledger;
    json_t *aliases; /* the addresses with that ledger, as keys */
    uint64_t token;
    const struct era *era;
};

static struct {
    struct era *eras;
    struct mark *marks;
    uint64_t added;
} old;

/* A new array of the placement's pools that share one map. */
static json_t *domain_of(const json_t *placement, const char *port_pool)
{
    json_t *pools = json_array();
    FOR_EACH_ELEMENT (pool, placement)
        if (port_pool ? strcmp(naming_name(pool), port_pool) == 0 : !flag_in(pool, "port_only"))
            json_array_append(pools, pool);
    return pools;
}

static bool has_secrets(const json_t *pools)
{
    char *lack = placement_find_lack(pools, NULL);
    bool has_all = !lack;
    free(lack);
    return has_all;
}

void old_release_trust(const json_t *placement)
{
    json_t *addresses = json_object();
    placement_list_addresses(placement, addresses);
    for (struct server *server = NULL; (server = servers_next(server));)
        if (json_object_get(addresses, server->address.text))
            server->map.is_trusted = true;
    json_decref(addresses);
}

/* Adds an earlier placement, unless the map has it already or cannot use it. */
static void add_other(struct map *map, json_t *pools)
{
    uint64_t id = placement_routing_id(pools, true);
    bool is_of_use = json_array_size(pools) > 0 && has_secrets(pools) && id != map->current.id &&
                     map->other_count < MAP_OTHERS_MAX;
    for (size_t i = 0; i < map->other_count; i++)
        is_of_use &= map->others[i].id != id;
    if (!is_of_use)
        return;
    map->others[map->other_count++] = map_placement_of(pools);
    map->stage = MAP_MOVING;
    map->change = map->id;
    old_release_trust(pools);
}

/* Those of the journal, where it has them, so that a name which has moved since is noticed. */
static void note_addresses(struct map *map)
{
    json_t *names = map_addresses(map);
    const char *name;
    json_t *unused;
    json_object_foreach (names, name, unused) {
        struct address address;
        address_parse(&address, name);
        struct server *server = server_acquire(&address);
        if (server->name.is_looked_up)
            map_set_address(map, &address, &server->endpoint);
        server_release(server);
    }
    json_decref(names);
}

static struct map *make_map(json_t *pools, const json_t *placements, const char *port_pool,
                            const struct config *config)
{
    uint64_t lease = 0;
    for (size_t i = 0; i < config->pool_count; i++)
        if (naming_has_pool(pools, config->pools[i].name))
            lease = MAX(lease, config->pools[i].lease);
    struct map *map = map_new(pools, lease ? lease : config->pools[0].lease);
    map->is_written = true;
    old_release_trust(pools);
    FOR_EACH_ELEMENT (placement, placements) {
        json_t *other = domain_of(placement, port_pool);
        add_other(map, other);
        json_decref(other);
    }
    note_addresses(map);
    return map;
}

void old_release_remember(const json_t *placements, const struct config *config,
                          void (*adjust)(struct map *map))
{
    FOR_EACH_ELEMENT (first, json_array_get(placements, 0)) {
        const char *port_pool = flag_in(first, "port_only") ? naming_name(first) : NULL;
        json_t *pools = domain_of(json_array_get(placements, 0), port_pool);
        /* A journal's map that has been amended has served, so it is the newer. */
        const struct map *saved = maps_remembered(port_pool);
        if (json_array_get(pools, 0) == first && !(saved && saved->epoch > 1)) {
            struct map *map = make_map(pools, placements, port_pool, config);
            map_set_flush(map, saved && saved->flush_count ? saved->flushes[0]
                                                           : (struct delayed_flush){0});
            if (adjust)
                adjust(map);
            maps_remember(port_pool, map, 0);
        }
        json_decref(pools);
    }
}

static bool is_replica(const struct mark *mark, const struct pool *pool,
                       const struct dumped_key *key)
{
    const struct node *replicas[REPLICAS_MAX];
    uint32_t position = pool_position(pool, key->text, key->length);
    for (size_t i = pool_replicas(pool, position, replicas); i > 0; i--)
        if (json_object_get(mark->aliases, replicas[i - 1]->address.text))
            return true;
    return false;
}

static bool was_kept(const struct mark *mark, const struct pool *now, uint32_t space,
                     const struct dumped_key *key)
{
    const struct era *era = mark->era;
    const struct layout *first = era && era->count > 0 ? era->keepers[0].layout : NULL;
    if (!first)
        return false;
    /* A pool that only its ports reached comes to take the rest once it is alone. */
    if (!space && !layout_pool_for_key(first, key->text, key->length))
        space = now->space;
    const struct pool *then = layout_pool_for(first, space, key->text, key->length);
    for (const struct keeper *keeper = era->keepers; keeper < era->keepers + era->count; keeper++) {
        if (!keeper->layout ||
            (keeper->pool && (!then || strcmp(keeper->pool, then->config->name) != 0)))
            continue;
        const struct pool *pool = layout_pool_for(keeper->layout, space, key->text, key->length);
        if (keeper->share >= 0)
            pool = mirror_share_has((unsigned)keeper->share, key->text, key->length)
                       ? keeper->layout->pools
                       : NULL;
        if (pool && is_replica(mark, pool, key))
            return true;
    }
    return false;
}

/* A watermark hid only what the server was asked for. The rest is cleaned if it is ever gained. */
static bool hides(const struct mark *mark, const struct dumped_key *key)
{
    const struct layout *layout = current_view->layout;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        uint32_t space = layout_space_of(layout, pool, key->text, key->length);
        if ((!space || layout_has_port(layout, pool)) &&
            routing_keeps(snapshot_routing(current_view->snapshot), mark->ledger->id, space,
                          key->text, key->length) &&
            !was_kept(mark, pool, space, key))
            return true;
    }
    return false;
}

static bool covers(const struct old_copies *copies, const struct dumped_key *key)
{
    for (const struct mark *mark = CONTAINER_OF(copies, struct mark, copies); mark;
         mark = mark->earlier)
        if (key->cas <= mark->token && hides(mark, key))
            return true;
    return false;
}

/* Without today's settings, since those could make one of its pools a mirror. */
static struct layout *build_layout(const json_t *pools)
{
    if (placement_check(pools) || !has_secrets(pools))
        return NULL;
    struct config *bare = xcalloc(1, sizeof *bare);
    bare->references = 1;
    bare->pool_count = 1;
    bare->pools = xcalloc(1, sizeof *bare->pools);
    bare->pools->name = xstrdup("");
    struct layout *layout = placement_build(pools, bare);
    config_release(bare);
    return layout;
}

static const struct era *era_of(json_t *kept)
{
    for (const struct era *era = old.eras; era; era = era->next)
        if (era->kept == kept)
            return era;
    struct era *era = xmalloc(sizeof *era);
    era->kept = json_incref(kept);
    era->count = json_array_size(kept);
    era->keepers = xcalloc(era->count, sizeof *era->keepers);
    for (size_t i = 0; i < era->count; i++) {
        const json_t *keeper = json_array_get(kept, i);
        const json_t *share = json_object_get(keeper, "share");
        era->keepers[i] =
            (struct keeper){build_layout(json_object_get(keeper, "pools")), text_in(keeper, "for"),
                            share ? json_integer_value(share) : -1};
    }
    era->next = old.eras;
    return old.eras = era;
}

void old_copies_add(struct server *server, uint64_t token, json_t *kept)
{
    struct ledger *ledger = server->ledger;
    const struct old_copies *earlier = ledger->old_copies;
    struct mark *mark = xmalloc(sizeof *mark);
    *mark = (struct mark){.copies.covers = covers,
                          .next = old.marks,
                          .earlier = earlier ? CONTAINER_OF(earlier, struct mark, copies) : NULL,
                          .ledger = ledger,
                          .aliases = allocated(json_object()),
                          .token = token,
                          .era = kept ? era_of(kept) : NULL};
    for (const struct server *alias = NULL; (alias = servers_next(alias));)
        if (alias->ledger == ledger)
            json_object_set_new(mark->aliases, alias->address.text, json_true());
    ledger->references++;
    old.marks = mark;
    old.added++;
    ledger->old_copies = &mark->copies;
    leases_wake();
}

uint64_t old_copies_review(void)
{
    size_t left = 0;
    for (const struct mark *mark = old.marks; mark; mark = mark->next)
        left += mark->ledger->old_copies != NULL;
    if (left == 0)
        old_copies_stop();
    return old.added << 32 | left;
}

static json_t *write_era(const struct era *era)
{
    json_t *marks = json_array();
    for (const struct mark *mark = old.marks; mark; mark = mark->next)
        if (mark->era == era && mark->ledger->old_copies)
            json_array_append_new(
                marks, json_pack("[sI]", json_object_iter_key(json_object_iter(mark->aliases)),
                                 (json_int_t)mark->token));
    return json_pack("[O?o]", era ? era->kept : NULL, marks);
}

/* An array of [kept, [[address, token], ...]], which starts with the marks that spare nothing. */
char *old_copies_write(void)
{
    if (!old.marks)
        return NULL;
    json_t *stored = json_pack("[o]", write_era(NULL));
    for (const struct era *era = old.eras; era; era = era->next)
        json_array_append_new(stored, write_era(era));
    return json_to_text(stored);
}

void old_copies_read(const json_t *stored)
{
    FOR_EACH_ELEMENT (era, stored) {
        json_t *kept = json_array_get(era, 0);
        FOR_EACH_ELEMENT (mark, json_array_get(era, 1)) {
            const char *address;
            json_int_t token;
            if (json_unpack(mark, "[sI]", &address, &token) == 0 && server_find_by_text(address))
                old_copies_add(server_find_by_text(address), (uint64_t)token,
                               json_is_array(kept) ? kept : NULL);
        }
    }
}

void old_copies_stop(void)
{
    for (struct mark *mark; (mark = old.marks);) {
        old.marks = mark->next;
        mark->ledger->old_copies = NULL;
        ledger_release(mark->ledger);
        json_decref(mark->aliases);
        free(mark);
    }
    for (struct era *era; (era = old.eras);) {
        old.eras = era->next;
        for (size_t i = 0; i < era->count; i++)
            layout_release(era->keepers[i].layout);
        json_decref(era->kept);
        free(era->keepers);
        free(era);
    }
}
