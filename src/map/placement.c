#include "map/placement.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/json.h"
#include "map/naming.h"

enum { DIGEST_SIZE = crypto_generichash_BYTES_MIN, SERVERS_MAX = 1 << 16 };
#define WEIGHT_MAX (1000000LL * WEIGHT_UNIT)

/* A file with a new secret no longer has the old one, which the hand-over still needs. */
static struct secret {
    uint8_t bytes[HASH_SECRET_SIZE];
    char digest[2 * DIGEST_SIZE + 1];
    bool is_missing; /* `bytes` are random, and only stand for the digest in a layout */
} * secrets;
static size_t secret_count;

/* The fields of one pool. They point into its JSON. */
struct fields {
    const char *name, *distribution, *hash, *digest, *tag, *skip_prefix, *discover;
    json_t *prefixes, *servers, *discovered;
    json_int_t vnodes, replicas, handover_ms, failover_ms, lease_ms;
    int sweep, port_only;
};

struct server_fields {
    const char *address, *name, *zone;
    json_int_t weight;
};

/* One that is not known is added as missing. */
static struct secret *find_secret(const char *digest)
{
    for (size_t i = 0; i < secret_count; i++)
        if (strncmp(secrets[i].digest, digest, sizeof secrets->digest - 1) == 0)
            return &secrets[i];
    secrets = xreallocarray(secrets, secret_count + 1, sizeof *secrets);
    struct secret *secret = &secrets[secret_count++];
    secret->is_missing = true;
    randombytes_buf(secret->bytes, sizeof secret->bytes);
    snprintf(secret->digest, sizeof secret->digest, "%s", digest);
    return secret;
}

const char *placement_remember_secret(const uint8_t bytes[HASH_SECRET_SIZE])
{
    for (size_t i = 0; i < secret_count; i++)
        if (memcmp(secrets[i].bytes, bytes, HASH_SECRET_SIZE) == 0)
            return secrets[i].digest;
    unsigned char digest[DIGEST_SIZE];
    char text[sizeof secrets->digest];
    crypto_generichash(digest, sizeof digest, bytes, HASH_SECRET_SIZE, NULL, 0);
    struct secret *secret = find_secret(sodium_bin2hex(text, sizeof text, digest, sizeof digest));
    memcpy(secret->bytes, bytes, sizeof secret->bytes);
    secret->is_missing = false;
    return secret->digest;
}

void placement_pack_secrets(struct encoder *out)
{
    for (size_t i = 0; i < secret_count; i++)
        if (!secrets[i].is_missing)
            encode_raw(out, (struct span){(const char *)secrets[i].bytes, HASH_SECRET_SIZE});
}

void placement_forget_secrets(void)
{
    free(secrets);
    secrets = NULL;
    secret_count = 0;
}

static json_t *describe_pool(const struct pool *pool)
{
    const struct pool_config *config = pool->config;
    const struct key_hasher *hasher = &config->placement.hasher;
    json_t *prefixes = json_array();
    json_t *servers = json_array();
    json_t *discovered = json_array();
    for (size_t i = 0; i < config->prefix_count; i++)
        json_array_append_new(prefixes, json_string(config->prefixes[i]));
    for (size_t i = 0; i < pool->node_count; i++) {
        const struct node *node = &pool->nodes[i];
        if (i >= config->server_count)
            json_array_append_new(discovered, json_string(node->address.text));
        else
            json_array_append_new(servers,
                                  json_pack("{s:s, s:s, s:I, s:s}", "address", node->address.text,
                                            "name", node->name, "weight", (json_int_t)node->weight,
                                            "zone", node->zone ? node->zone : ""));
    }
    char tag[] = {hasher->tag[0], hasher->tag[1], '\0'};
    bool keyed = hasher->function == hash_function_find("siphash");
    json_t *described = allocated(json_pack(
        "{s:s, s:o, s:s, s:I, s:s, s:s, s:s, s:s, s:I, s:I, s:b, s:b, s:o, s:s, s:o}", "name",
        config->name, "prefixes", prefixes, "distribution",
        distribution_names[config->placement.distribution], "vnodes",
        (json_int_t)config->placement.vnodes, "hash", hash_function_name(hasher->function),
        "hash_key_digest", keyed ? placement_remember_secret(hasher->secret) : "", "hash_tag", tag,
        "hash_skip_prefix", hasher->skip_prefix ? hasher->skip_prefix : "", "replicas",
        (json_int_t)config->replicas, "handover_ms", (json_int_t)(config->handover / MILLISECOND),
        "sweep", config->sweep, "port_only", config->port_only, "servers", servers, "discover",
        config->discover ? config->discover->text : "", "discovered", discovered));
    put_count(described, "lease_ms", config->lease / MILLISECOND);
    if (config->failover)
        put_count(described, "failover_ms", config->failover / MILLISECOND);
    return described;
}

json_t *placement_of(const struct layout *layout)
{
    json_t *pools = json_array();
    for (size_t i = 0; i < layout->pool_count; i++)
        json_array_append_new(pools, describe_pool(&layout->pools[i]));
    return pools;
}

json_t *placement_without_mirrors(const json_t *placement, const struct config *own)
{
    json_t *pools = json_array();
    FOR_EACH_ELEMENT (pool, placement) {
        const struct pool_config *source = config_source_of(own, naming_name(pool));
        if (!source || !naming_has_pool(placement, source->name))
            json_array_append(pools, pool);
    }
    return pools;
}

static uint64_t hash_json(const json_t *json, uint64_t seed)
{
    char *text = allocated(json_dumps(json, JSON_COMPACT | JSON_SORT_KEYS | JSON_ENCODE_ANY));
    uint64_t hash = XXH3_64bits_withSeed(text, strlen(text), seed);
    free(text);
    return hash;
}

/* etcd keeps these ids, from release 0.2.0 on, so how they are made never changes. */
uint64_t placement_file_id(const json_t *placement)
{
    json_t *copy = json_deep_copy(placement);
    FOR_EACH_ELEMENT (pool, copy)
        json_object_del(pool, "discovered");
    char *text = allocated(json_dumps(copy, JSON_COMPACT | JSON_SORT_KEYS));
    uint64_t id = XXH3_64bits(text, strlen(text));
    free(text);
    json_decref(copy);
    return id;
}

static uint64_t hash_in_any_order(const json_t *array, uint64_t seed)
{
    uint64_t sum = seed;
    for (size_t i = 0; i < json_array_size(array); i++)
        sum += hash_json(json_array_get(array, i), seed);
    return sum;
}

static uint64_t hash_pool(const json_t *pool, bool with_discovered)
{
    static const char *const settings[] = {"distribution",    "vnodes",   "hash",
                                           "hash_key_digest", "hash_tag", "hash_skip_prefix",
                                           "replicas",        "discover"};
    uint64_t hash = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(settings); i++)
        hash = hash_json(json_object_get(pool, settings[i]), hash);
    hash = hash_in_any_order(json_object_get(pool, "prefixes"), hash);
    if (with_discovered)
        hash = hash_in_any_order(json_object_get(pool, "discovered"), hash);
    bool is_ring =
        strcmp(text_in(pool, "distribution"), distribution_names[DISTRIBUTION_RING]) == 0;
    return (is_ring ? hash_in_any_order : hash_json)(json_object_get(pool, "servers"), hash);
}

uint64_t placement_routing_id(const json_t *placement, bool with_discovered)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < json_array_size(placement); i++)
        sum += hash_pool(json_array_get(placement, i), with_discovered);
    return sum;
}

bool placement_moves_keys(const json_t *before, const json_t *after)
{
    FOR_EACH_ELEMENT (pool, before)
        FOR_EACH_ELEMENT (namesake, after)
            if (strcmp(text_in(pool, "name"), text_in(namesake, "name")) == 0 &&
                hash_pool(pool, true) != hash_pool(namesake, true))
                return true;
    return placement_routing_id(before, true) != placement_routing_id(after, true);
}

static bool read_pool(const json_t *placement, size_t index, struct fields *pool)
{
    pool->failover_ms = pool->lease_ms = 0;
    return json_unpack(json_array_get(placement, index),
                       "{s:s, s:o, s:s, s:I, s:s, s:s, s:s, s:s, s:I, s:I, s:b, s:b, s:o, s:s, "
                       "s:o, s?I, s?I}",
                       "name", &pool->name, "prefixes", &pool->prefixes, "distribution",
                       &pool->distribution, "vnodes", &pool->vnodes, "hash", &pool->hash,
                       "hash_key_digest", &pool->digest, "hash_tag", &pool->tag, "hash_skip_prefix",
                       &pool->skip_prefix, "replicas", &pool->replicas, "handover_ms",
                       &pool->handover_ms, "sweep", &pool->sweep, "port_only", &pool->port_only,
                       "servers", &pool->servers, "discover", &pool->discover, "discovered",
                       &pool->discovered, "failover_ms", &pool->failover_ms, "lease_ms",
                       &pool->lease_ms) == 0;
}

static bool read_server(const struct fields *pool, size_t index, struct server_fields *server)
{
    return json_unpack(json_array_get(pool->servers, index), "{s:s, s:s, s:I, s:s}", "address",
                       &server->address, "name", &server->name, "weight", &server->weight, "zone",
                       &server->zone) == 0;
}

static size_t distribution_named(const char *name)
{
    size_t i = 0;
    while (i < DISTRIBUTION_COUNT && strcmp(distribution_names[i], name) != 0)
        i++;
    return i;
}

/* NULL if this release does not know it, or the distribution. */
static const struct hash_function *hash_of(const struct fields *pool)
{
    size_t distribution = distribution_named(pool->distribution);
    if (distribution == DISTRIBUTION_COUNT)
        return NULL;
    const struct hash_function *own = distribution_hash((enum distribution)distribution);
    return own ? own : hash_function_find(pool->hash);
}

static bool is_address(const char *text)
{
    struct address address;
    return text && address_parse(&address, text) == NULL && strcmp(address.text, text) == 0;
}

static bool is_discover(const char *text)
{
    struct discover discover;
    return discover_parse(&discover, text) == NULL && strcmp(discover.text, text) == 0;
}

static const char *check_servers(const struct fields *pool)
{
    struct placement_rules rules = {.distribution =
                                        (enum distribution)distribution_named(pool->distribution),
                                    .vnodes = (uint32_t)pool->vnodes};
    if (!json_is_array(pool->servers) || !json_is_array(pool->discovered) ||
        json_array_size(pool->servers) + json_array_size(pool->discovered) > SERVERS_MAX)
        return "a pool has no proper list of servers";
    uint64_t points = 0;
    for (size_t i = 0; i < json_array_size(pool->servers); i++) {
        struct server_fields server;
        if (!read_server(pool, i, &server) || !is_address(server.address) || !*server.name ||
            server.weight < 0 || server.weight > WEIGHT_MAX)
            return "a server has a bad address, name or weight";
        points += ring_estimate_points(&rules, (uint64_t)server.weight);
        if (points > RING_POINTS_MAX)
            return "a pool has too many points";
    }
    for (size_t i = 0; i < json_array_size(pool->discovered); i++)
        if (!*pool->discover || !is_address(json_string_value(json_array_get(pool->discovered, i))))
            return "a discovered server has a bad address";
    return NULL;
}

static const char *check_pool(const struct fields *pool)
{
    if (!hash_of(pool))
        return "a pool has a distribution or a hash that this release does not know";
    if (pool->vnodes < 1 || pool->vnodes > RING_POINTS_MAX || pool->replicas < 1 ||
        pool->replicas > REPLICAS_MAX || pool->handover_ms < 0 || pool->handover_ms > UINT32_MAX ||
        (pool->failover_ms &&
         (pool->failover_ms < 1000 || pool->failover_ms > UINT32_MAX || pool->replicas > 1)) ||
        (pool->lease_ms && (pool->lease_ms < 20 || pool->lease_ms > 60000)) ||
        (*pool->tag && strlen(pool->tag) != 2) ||
        (*pool->discover && !is_discover(pool->discover)) || !json_is_array(pool->prefixes))
        return "a pool has a setting that is out of range";
    for (size_t i = 0; i < json_array_size(pool->prefixes); i++)
        if (json_string_length(json_array_get(pool->prefixes, i)) == 0)
            return "a pool has a bad prefix";
    return check_servers(pool);
}

const char *placement_check(const json_t *placement)
{
    const char *fault = json_array_size(placement) == 0 ? "a placement has no pool" : NULL;
    json_t *names = json_object();
    for (size_t i = 0; !fault && i < json_array_size(placement); i++) {
        struct fields pool;
        if (!read_pool(placement, i, &pool) || json_object_get(names, pool.name)) {
            fault = "a pool lacks a setting, or stands twice";
        } else {
            json_object_set_new(names, pool.name, json_true());
            fault = check_pool(&pool);
        }
    }
    json_decref(names);
    return fault;
}

static bool lacks_secret(const struct fields *pool)
{
    return *pool->digest && find_secret(pool->digest)->is_missing;
}

char *placement_find_lack(const json_t *placement, const struct config *own)
{
    struct fields pool;
    for (size_t i = 0; read_pool(placement, i, &pool); i++)
        if (lacks_secret(&pool))
            return xasprintf("its file lacks the hash_key of pool %s", pool.name);
    for (size_t i = 0; own && read_pool(placement, i, &pool); i++)
        if (!config_pool_named(own, pool.name))
            return xasprintf("its file lacks pool %s", pool.name);
    return NULL;
}

static char *copy_unless_empty(const char *text)
{
    return *text ? xstrdup(text) : NULL;
}

static void build_rules(struct placement_rules *rules, const struct fields *pool)
{
    *rules = (struct placement_rules){
        .distribution = (enum distribution)distribution_named(pool->distribution),
        .vnodes = (uint32_t)pool->vnodes,
        .hasher = {.function = hash_of(pool), .skip_prefix = copy_unless_empty(pool->skip_prefix)},
    };
    memcpy(rules->hasher.tag, pool->tag, strlen(pool->tag));
    if (*pool->digest)
        memcpy(rules->hasher.secret, find_secret(pool->digest)->bytes, HASH_SECRET_SIZE);
}

static void build_servers(struct pool_config *config, struct discovery *found,
                          const struct fields *pool)
{
    config->server_count = json_array_size(pool->servers);
    config->servers = xcalloc(config->server_count, sizeof *config->servers);
    struct server_fields server;
    for (size_t i = 0; read_server(pool, i, &server); i++) {
        config->servers[i] = (struct server_config){.name = xstrdup(server.name),
                                                    .zone = copy_unless_empty(server.zone),
                                                    .weight = (uint64_t)server.weight};
        address_parse(&config->servers[i].address, server.address);
    }
    config->discover = *pool->discover ? xmalloc(sizeof *config->discover) : NULL;
    if (config->discover)
        discover_parse(config->discover, pool->discover);
    found->count = json_array_size(pool->discovered);
    found->addresses = xcalloc(found->count, sizeof *found->addresses);
    for (size_t i = 0; i < found->count; i++)
        address_parse(&found->addresses[i], json_string_value(json_array_get(pool->discovered, i)));
}

/* `config` starts as a copy of this proxy's own settings. Every pointer in it is replaced. */
static void build_pool(struct pool_config *config, struct discovery *found,
                       const struct fields *pool)
{
    config->name = xstrdup(pool->name);
    config->prefix_count = json_array_size(pool->prefixes);
    config->prefixes = xcalloc(config->prefix_count, sizeof *config->prefixes);
    for (size_t i = 0; i < config->prefix_count; i++)
        config->prefixes[i] = xstrdup(json_string_value(json_array_get(pool->prefixes, i)));
    config->replicas = (unsigned)pool->replicas;
    config->handover = (uint64_t)pool->handover_ms * MILLISECOND;
    config->sweep = pool->sweep;
    config->port_only = pool->port_only;
    config->failover = (uint64_t)pool->failover_ms * MILLISECOND;
    if (pool->lease_ms)
        config->lease = (uint64_t)pool->lease_ms * MILLISECOND;
    build_rules(&config->placement, pool);
    build_servers(config, found, pool);
}

struct layout *placement_build(const json_t *placement, struct config *own)
{
    struct fields pool;
    struct config *config = config_derive(own, json_array_size(placement));
    struct discovery *found = xcalloc(config->pool_count, sizeof *found);
    for (size_t i = 0; read_pool(placement, i, &pool); i++) {
        const struct pool_config *settings = config_pool_named(own, pool.name);
        config->pools[i] = settings ? *settings : own->pools[0];
        config->pools[i].auto_flush &= settings != NULL;
        build_pool(&config->pools[i], &found[i], &pool);
    }
    struct layout *layout = layout_build(config, found);
    for (size_t i = 0; i < config->pool_count; i++)
        free(found[i].addresses);
    free(found);
    config_release(config);
    return layout;
}

void placement_list_addresses(const json_t *placement, json_t *addresses)
{
    struct fields pool;
    struct server_fields server;
    for (size_t i = 0; read_pool(placement, i, &pool); i++) {
        for (size_t j = 0; read_server(&pool, j, &server); j++)
            json_object_set_new(addresses, server.address, json_true());
        FOR_EACH_ELEMENT (address, pool.discovered)
            put(addresses, json_string_value(address), json_true());
    }
}
