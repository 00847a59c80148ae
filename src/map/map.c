#include "map/map.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"

const char *const map_stage_names[] = {"stable", "learning", "switching", "moving", "deleting"};

uint32_t map_random_id(void)
{
    return 1 + randombytes_uniform(UINT32_MAX - MAP_CLAIMS);
}

struct map_placement map_placement_of(json_t *pools)
{
    /* An id is dear in a large pool, and the two differ only by what `discover` has found. */
    size_t discovered = 0;
    for (size_t i = 0; i < json_array_size(pools); i++)
        discovered += json_array_size(json_object_get(json_array_get(pools, i), "discovered"));
    uint64_t id = placement_routing_id(pools, true);
    return (struct map_placement){json_incref(pools), id,
                                  discovered ? placement_routing_id(pools, false) : id};
}

struct map *map_new(json_t *pools, uint64_t lease)
{
    struct map *map = xmalloc(sizeof *map);
    *map = (struct map){.lineage = map_random_id(),
                        .step = 1,
                        .epoch = 1,
                        .id = map_random_id(),
                        .lease = lease,
                        .longest_lease = lease,
                        .current = map_placement_of(pools),
                        .addresses = allocated(json_object())};
    return map;
}

static void *copy_array(const void *array, size_t count, size_t size)
{
    return count ? memcpy(xcalloc(count, size), array, count * size) : NULL;
}

static json_t *copy_pools(json_t *pools, bool shares)
{
    return shares ? json_incref(pools) : allocated(json_deep_copy(pools));
}

static struct map *copy_with(const struct map *map, bool shares)
{
    struct map *copy = copy_array(map, 1, sizeof *map);
    copy->outages = copy_array(map->outages, map->outage_count, sizeof *map->outages);
    copy->fills = copy_array(map->fills, map->fill_count, sizeof *map->fills);
    copy->flushes = copy_array(map->flushes, map->flush_count, sizeof *map->flushes);
    copy->addresses = allocated(json_deep_copy(map->addresses));
    copy->current.pools = copy_pools(map->current.pools, shares);
    for (size_t i = 0; i < copy->other_count; i++)
        copy->others[i].pools = copy_pools(map->others[i].pools, shares);
    return copy;
}

struct map *map_copy(const struct map *map)
{
    return copy_with(map, false);
}

struct map *map_share(const struct map *map)
{
    return copy_with(map, true);
}

static void drop_others(struct map *map)
{
    while (map->other_count > 0)
        json_decref(map->others[--map->other_count].pools);
}

void map_free(struct map *map)
{
    if (!map)
        return;
    json_decref(map->current.pools);
    drop_others(map);
    json_decref(map->addresses);
    free(map->outages);
    free(map->fills);
    free(map->flushes);
    free(map);
}

bool map_amends(const struct map *map, const struct map *other)
{
    for (size_t i = 0; i < MAP_ANCESTORS_MAX; i++)
        if (map->ancestors[i] == other->id)
            return true;
    return false;
}

bool map_routes_alike(const struct map *a, const struct map *b)
{
    bool alike = a->stage == b->stage && a->change == b->change && a->current.id == b->current.id &&
                 a->other_count == b->other_count;
    for (size_t i = 0; alike && i < a->other_count; i++)
        alike = a->others[i].id == b->others[i].id;
    return alike;
}

json_t *map_addresses(const struct map *map)
{
    json_t *addresses = allocated(json_object());
    placement_list_addresses(map->current.pools, addresses);
    for (size_t i = 0; i < map->other_count; i++)
        placement_list_addresses(map->others[i].pools, addresses);
    return addresses;
}

struct outage *map_outage(const struct map *map, const struct address *server)
{
    for (size_t i = 0; i < map->outage_count; i++)
        if (strcmp(map->outages[i].server.text, server->text) == 0)
            return &map->outages[i];
    return NULL;
}

bool outage_has_debtor(const struct outage *outage, uint32_t debtor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (outage->debtors[i] == debtor)
            return true;
    return false;
}

/* Whether either id could pass for the other with a claim. */
static bool is_near_ancestor(const struct map *map, uint32_t id)
{
    for (size_t i = 0; i < MAP_ANCESTORS_MAX && map->ancestors[i]; i++)
        if (id - map->ancestors[i] < MAP_CLAIMS || map->ancestors[i] - id < MAP_CLAIMS)
            return true;
    return false;
}

void map_number(struct map *map, uint64_t claim)
{
    memmove(map->ancestors + 1, map->ancestors, sizeof map->ancestors - sizeof map->id);
    map->ancestors[0] = map->id;
    while (is_near_ancestor(map, map->id))
        map->id = map_random_id();
    if (claim) {
        memset(map->ancestors, 0, sizeof map->ancestors);
        map->step = claim;
    }
    map->epoch++;
}

struct outage *map_take_out(struct map *map, const struct address *server)
{
    struct outage *outage = map_outage(map, server);
    if (!outage) {
        map->outages = xreallocarray(map->outages, map->outage_count + 1, sizeof *outage);
        outage = &map->outages[map->outage_count++];
        *outage = (struct outage){.server = *server, .is_joining = true};
    }
    if (outage->is_joining)
        outage->id = map_random_id();
    outage->is_joining = outage->is_repaying = false;
    return outage;
}

void map_remove_outage(struct map *map, const struct outage *outage)
{
    map->outages[outage - map->outages] = map->outages[map->outage_count - 1];
    map->outage_count--;
}

void outage_add_debtor(struct outage *outage, uint32_t debtor)
{
    size_t count = outage->debtor_count;
    if (!outage_has_debtor(outage, debtor, count) && !outage_has_debtor(outage, MAP_ANYBODY, count))
        outage->debtors[outage->debtor_count++] = count < MAP_DEBTORS_MAX ? debtor : MAP_ANYBODY;
}

void outage_remove_debtor(struct outage *outage, uint32_t debtor)
{
    for (size_t i = outage->confirmed; i < outage->debtor_count; i++)
        if (outage->debtors[i] == debtor)
            outage->debtors[i] = outage->debtors[--outage->debtor_count];
}

void map_set_address(struct map *map, const struct address *name, const struct endpoint *endpoint)
{
    struct address address;
    if (endpoint->length == 0)
        return;
    address_from_endpoint(&address, endpoint);
    put(map->addresses, name->text, json_string(address.text));
}

void map_set_fill(struct map *map, struct fill fill)
{
    size_t i = 0;
    while (i < map->fill_count && strcmp(map->fills[i].server.text, fill.server.text) != 0)
        i++;
    if (i == map->fill_count)
        map->fills = xreallocarray(map->fills, ++map->fill_count, sizeof fill);
    map->fills[i] = fill;
}

void map_set_flush(struct map *map, struct delayed_flush flush)
{
    for (size_t i = map->flush_count; i > 0; i--)
        if (map->flushes[i - 1].space == flush.space)
            map->flushes[i - 1] = map->flushes[--map->flush_count];
    if (!flush.id)
        return;
    map->flushes = xreallocarray(map->flushes, map->flush_count + 1, sizeof flush);
    map->flushes[map->flush_count++] = flush;
}

void map_begin_change(struct map *map, json_t *pools)
{
    struct map_placement next = map_placement_of(pools);
    size_t vacated = 0;
    while (vacated < map->other_count && map->others[vacated].id != next.id)
        vacated++;
    if (vacated < map->other_count)
        json_decref(map->others[vacated].pools);
    else
        map->other_count++;
    memmove(map->others + 1, map->others, vacated * sizeof next);
    map->others[0] = next;
    map->stage = MAP_LEARNING;
    map->change = map_random_id();
    map->outcome = (struct map_outcome){0};
}

/* A server that has left is cleaned if it ever returns, so what it missed no longer matters. */
static void make_stable(struct map *map)
{
    map->stage = MAP_STABLE;
    drop_others(map);
    json_t *addresses = map_addresses(map);
    for (size_t i = map->outage_count; i > 0; i--)
        if (!json_object_get(addresses, map->outages[i - 1].server.text))
            map_remove_outage(map, &map->outages[i - 1]);
    const char *name;
    json_t *address;
    void *next;
    json_object_foreach_safe (map->addresses, next, name, address)
        if (!json_object_get(addresses, name))
            json_object_del(map->addresses, name);
    json_decref(addresses);
}

void map_advance(struct map *map)
{
    if (map->stage == MAP_LEARNING) {
        struct map_placement next = map->others[0];
        map->others[0] = map->current;
        map->current = next;
    }
    if (map->stage == MAP_DELETING)
        make_stable(map);
    else
        map->stage++;
}

void map_replace_placement(struct map *map, json_t *pools)
{
    json_decref(map->current.pools);
    map->current = map_placement_of(pools);
    map->change = map_random_id();
    make_stable(map);
    json_t *addresses = map_addresses(map);
    const char *text;
    json_t *unused;
    json_object_foreach (addresses, text, unused) {
        struct address server;
        address_parse(&server, text);
        outage_add_debtor(map_take_out(map, &server), MAP_ANYBODY);
    }
    json_decref(addresses);
}
