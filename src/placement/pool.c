#include "placement/pool.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "placement/rings.h"
#include "ring/mcrouter.h"

enum { CAS_OFFSET_BITS = 52 };

/* Takes over `name`. */
static void pool_add(struct pool *pool, char *name, const struct server_config *server)
{
    /* A replacement takes over the name, but counts its tokens from 1 again. */
    const char *address = server->address.text;
    uint64_t identity =
        XXH3_64bits_withSeed(name, strlen(name), XXH3_64bits(address, strlen(address)));
    pool->nodes[pool->node_count++] = (struct node){
        .cas_offset = identity >> (64 - CAS_OFFSET_BITS),
        .name = name,
        .zone = server->zone,
        .weight = server->weight,
        .address = server->address,
    };
}

static bool pool_has(const struct pool *pool, const char *address)
{
    for (size_t i = 0; i < pool->node_count; i++) {
        const struct node *node = &pool->nodes[i];
        if (strcmp(node->address.text, address) == 0 || strcmp(node->name, address) == 0)
            return true;
    }
    return false;
}

/* How many more servers of weight 1 keep the ring within its limit. */
static size_t pool_room(const struct pool *pool)
{
    const struct placement_rules *rules = &pool->config->placement;
    if (rules->distribution != DISTRIBUTION_RING)
        return SIZE_MAX;
    uint64_t points = 0;
    for (size_t i = 0; i < pool->node_count; i++)
        points += ring_points_for(pool->nodes[i].weight, rules->vnodes);
    return points < RING_POINTS_MAX ? (RING_POINTS_MAX - points) / rules->vnodes : 0;
}

static int compare_addresses(const void *left, const void *right)
{
    return strcmp(((const struct address *)left)->text, ((const struct address *)right)->text);
}

/* Sorted, so that every proxy builds the same pool whatever order DNS answered in. */
static void pool_add_discovered(struct pool *pool, const struct discovery *discovered)
{
    struct address *addresses = xcalloc(discovered->count, sizeof *addresses);
    memcpy(addresses, discovered->addresses, discovered->count * sizeof *addresses);
    qsort(addresses, discovered->count, sizeof *addresses, compare_addresses);

    size_t room = pool_room(pool);
    for (size_t i = 0; i < discovered->count; i++) {
        if (pool_has(pool, addresses[i].text))
            continue;
        if (room-- == 0) {
            log_warning("pool %s: the ring is full, so discovered servers from %s on are left out; "
                        "lower vnodes",
                        pool->config->name, addresses[i].text);
            break;
        }
        struct server_config server = {.address = addresses[i], .weight = WEIGHT_UNIT};
        pool_add(pool, xstrdup(server.address.text), &server);
    }
    free(addresses);
}

static void pool_build_ring(struct pool *pool)
{
    struct ring_node *nodes = xcalloc(pool->node_count, sizeof *nodes);
    for (size_t i = 0; i < pool->node_count; i++)
        nodes[i] = (struct ring_node){pool->nodes[i].name, pool->nodes[i].weight};
    pool->ring = rings_acquire(&pool->config->placement, nodes, pool->node_count);
    pool->hasher = pool->config->placement.hasher;
    pool->hasher.nodes = nodes;
    pool->hasher.node_count = pool->node_count;
    pool->hasher.replicas = pool->config->replicas;
}

/* Keys go by weight. Under ch3, those that every try but the last turns away go by slots. */
static void pool_weigh_shares(struct pool *pool)
{
    double total = 0;
    for (size_t i = 0; i < pool->node_count; i++)
        total += (double)pool->nodes[i].weight;
    double turned_away = 0;
    if (pool->config->placement.distribution == DISTRIBUTION_CH3)
        turned_away = mcrouter_ch3_share_unplaced(total / WEIGHT_UNIT / (double)pool->node_count);
    for (struct node *node = pool->nodes; node < pool->nodes + pool->node_count; node++)
        node->share = turned_away * node->share + (1 - turned_away) * (double)node->weight / total;
}

/* A zone's id is the index of its first node. */
static size_t pool_zone_id(const struct pool *pool, size_t index)
{
    const char *zone = pool->nodes[index].zone;
    for (size_t i = 0; zone && i < index; i++)
        if (pool->nodes[i].zone && strcmp(pool->nodes[i].zone, zone) == 0)
            return i;
    return index;
}

static void pool_count_zones(struct pool *pool)
{
    bool *counted = xcalloc(pool->node_count, sizeof *counted);
    for (size_t i = 0; i < pool->node_count; i++) {
        size_t zone_id = pool->nodes[i].zone_id = pool_zone_id(pool, i);
        if (ring_node_point_count(pool->ring, i) == 0)
            continue;
        pool->owner_count++;
        pool->zone_count += !counted[zone_id];
        counted[zone_id] = true;
    }
    free(counted);
}

static uint64_t node_fingerprint(const struct node *node, unsigned replicas)
{
    uint64_t sum = XXH3_64bits(node->address.text, strlen(node->address.text));
    if (replicas > 1 && node->zone)
        sum = XXH3_64bits_withSeed(node->zone, strlen(node->zone), sum);
    return sum;
}

/* Taken from the ring itself, so that names, weights and order count just where they matter. */
static uint64_t pool_fingerprint(const struct pool *pool)
{
    const struct pool_config *config = pool->config;
    uint64_t *owners = xcalloc(pool->node_count, sizeof *owners);
    for (size_t i = 0; i < pool->node_count; i++)
        owners[i] = node_fingerprint(&pool->nodes[i], config->replicas);

    uint64_t sum = XXH3_64bits_withSeed(&config->replicas, sizeof config->replicas,
                                        key_hasher_fingerprint(&pool->hasher));
    sum = rings_fingerprint(pool->ring, owners, sum);
    free(owners);
    return sum;
}

void pool_init(struct pool *pool, const struct pool_config *config,
               const struct discovery *discovered)
{
    size_t found = discovered ? discovered->count : 0;
    pool->config = config;
    pool->space = config_pool_space(config->name);
    pool->lock_space = config->port_only ? pool->space : 0;
    pool->undiscovered = config->discover && !discovered;
    pool->nodes = xcalloc(config->server_count + found, sizeof *pool->nodes);
    for (size_t i = 0; i < config->server_count; i++)
        pool_add(pool, config_server_name(config, &config->servers[i]), &config->servers[i]);
    if (found)
        pool_add_discovered(pool, discovered);

    pool_build_ring(pool);
    if (!pool->ring)
        return;
    const double *shares = rings_shares(pool->ring);
    for (size_t i = 0; i < pool->node_count; i++)
        pool->nodes[i].share = shares[i];
    if (hash_function_chooses(pool->hasher.function))
        pool_weigh_shares(pool);
    pool_count_zones(pool);
    pool->fingerprint = pool_fingerprint(pool);
    pool->looks_ahead = config->placement.distribution == DISTRIBUTION_RING &&
                        config->placement.hasher.function == hash_function_find("xxh3");
}

void pool_destroy(struct pool *pool)
{
    for (size_t i = 0; i < pool->node_count; i++)
        free(pool->nodes[i].name);
    free(pool->nodes);
    free((void *)pool->hasher.nodes);
    rings_release(pool->ring);
}
