#include "state/stored_layout.h"

#include <assert.h>
#include <sodium.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "state/secrets.h"

static_assert(DISTRIBUTION_RING == 0 && DISTRIBUTION_KETAMA == 1 &&
                  DISTRIBUTION_KETAMA_UNWEIGHTED == 2 && DISTRIBUTION_MODULA == 3,
              "these numbers are stored");

/* A pool's flags. With the second, its mirror's name and the share that it kept follow. */
enum { STORED_PORT_ONLY = 1, STORED_MIRROR = 2 };

struct digest {
    unsigned char bytes[crypto_generichash_BYTES_MIN];
};

static struct digest digest_of(const struct key_hasher *hasher)
{
    struct digest digest;
    crypto_generichash(digest.bytes, sizeof digest.bytes, hasher->secret, sizeof hasher->secret,
                       NULL, 0);
    return digest;
}

static void encode_rules(struct encoder *out, const struct placement_rules *rules)
{
    const struct key_hasher *hasher = &rules->hasher;
    struct digest digest = digest_of(hasher);
    bool keyed = hasher->function == hash_function_find("siphash");
    encode_number(out, rules->distribution);
    encode_number(out, rules->vnodes);
    encode_text(out, hash_function_name(hasher->function));
    encode_number(out, (uint8_t)hasher->tag[0]);
    encode_number(out, (uint8_t)hasher->tag[1]);
    encode_text(out, hasher->skip_prefix);
    encode_bytes(out, (struct span){(const char *)digest.bytes, keyed ? sizeof digest.bytes : 0});
}

static void encode_pool(struct encoder *out, const struct pool *pool)
{
    const struct pool_config *config = pool->config;
    encode_text(out, config->name);
    encode_number(out, config->prefix_count);
    for (size_t i = 0; i < config->prefix_count; i++)
        encode_text(out, config->prefixes[i]);
    encode_number(out,
                  (config->port_only ? STORED_PORT_ONLY : 0) | (pool->mirror ? STORED_MIRROR : 0));
    if (pool->mirror) {
        encode_text(out, pool->mirror->config->name);
        encode_number(out, pool->mirror->mirroring.kept_share);
    }
    encode_number(out, config->replicas);
    encode_number(out, config->failover);
    encode_text(out, config->discover ? config->discover->text : NULL);
    encode_rules(out, &config->placement);

    const struct member *member = pool->members;
    encode_number(out, config->server_count);
    for (; member < pool->members + config->server_count; member++) {
        encode_text(out, member->address.text);
        encode_text(out, member->name);
        encode_text(out, member->zone);
        encode_number(out, member->weight);
    }
    encode_number(out, pool->member_count - config->server_count);
    for (; member < pool->members + pool->member_count; member++)
        encode_text(out, member->address.text);
}

void stored_layout_encode(struct encoder *out, const struct layout *layout)
{
    encode_number(out, layout->pool_count);
    for (size_t i = 0; i < layout->pool_count; i++)
        encode_pool(out, &layout->pools[i]);
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        encode_number(out, pool->member_count);
        for (size_t i = 0; i < pool->member_count; i++)
            encode_number(out, pool->members[i].ledger_id);
    }
}

static bool try_secret(const uint8_t secret[HASH_SECRET_SIZE], struct span wanted,
                       struct key_hasher *hasher)
{
    struct key_hasher candidate = {0};
    memcpy(candidate.secret, secret, sizeof candidate.secret);
    struct digest digest = digest_of(&candidate);
    if (wanted.length != sizeof digest.bytes ||
        memcmp(wanted.start, digest.bytes, wanted.length) != 0)
        return false;
    memcpy(hasher->secret, secret, sizeof hasher->secret);
    return true;
}

static bool find_secret(const struct keyring *keyring, struct span wanted,
                        struct key_hasher *hasher)
{
    for (size_t i = 0; i < ARRAY_LENGTH(keyring->configs); i++) {
        const struct config *config = keyring->configs[i];
        for (size_t j = 0; config && j < config->pool_count; j++)
            if (try_secret(config->pools[j].placement.hasher.secret, wanted, hasher))
                return true;
    }
    size_t count;
    const struct secret_key *earlier = secrets_list(&count);
    for (size_t i = 0; i < count; i++)
        if (try_secret(earlier[i].bytes, wanted, hasher))
            return true;
    return false;
}

/* Returns false if they need a secret that the keyring lacks. */
static bool decode_rules(struct decoder *in, struct placement_rules *rules,
                         const struct keyring *keyring)
{
    struct key_hasher *hasher = &rules->hasher;
    rules->distribution = (enum distribution)decode_at_most(in, DISTRIBUTION_MODULA);
    rules->vnodes = (uint32_t)decode_at_most(in, RING_POINTS_MAX);
    char *name = decode_text(in);
    hasher->function = name ? hash_function_find(name) : NULL;
    free(name);
    hasher->tag[0] = (char)decode_at_most(in, UINT8_MAX);
    hasher->tag[1] = (char)decode_at_most(in, UINT8_MAX);
    hasher->skip_prefix = decode_text(in);
    decoder_expect(in, hasher->function && rules->vnodes > 0);
    struct span digest = decode_bytes(in);
    return digest.length == 0 || find_secret(keyring, digest, hasher);
}

static void decode_members(struct decoder *in, struct pool_config *pool, struct discovery *found)
{
    pool->server_count = decode_count(in);
    pool->servers = xcalloc(pool->server_count, sizeof *pool->servers);
    uint64_t points = 0;
    for (size_t i = 0; i < pool->server_count; i++) {
        struct server_config *server = &pool->servers[i];
        decoder_expect(in, decode_address(in, &server->address));
        server->name = decode_text(in);
        server->zone = decode_text(in);
        server->weight = decode_number(in);
        points += ring_estimate_points(&pool->placement, server->weight);
        decoder_expect(in, points <= RING_POINTS_MAX);
    }
    found->count = decode_count(in);
    found->addresses = xcalloc(found->count, sizeof *found->addresses);
    for (size_t i = 0; i < found->count; i++)
        decoder_expect(in, decode_address(in, &found->addresses[i]) && pool->discover);
}

static void drop_members(struct pool_config *pool, struct discovery *found)
{
    for (size_t i = 0; i < pool->server_count; i++) {
        free(pool->servers[i].name);
        free(pool->servers[i].zone);
    }
    pool->server_count = found->count = 0;
}

static void decode_pool(struct decoder *in, struct pool_config *pool, struct discovery *found,
                        struct keyring *keyring)
{
    pool->name = decode_text(in);
    pool->prefix_count = decode_count(in);
    pool->prefixes = xcalloc(pool->prefix_count, sizeof *pool->prefixes);
    for (size_t i = 0; i < pool->prefix_count; i++) {
        pool->prefixes[i] = decode_text(in);
        decoder_expect(in, pool->prefixes[i]);
    }
    uint64_t flags = decode_at_most(in, STORED_PORT_ONLY | STORED_MIRROR);
    pool->port_only = flags & STORED_PORT_ONLY;
    if (flags & STORED_MIRROR) {
        pool->mirror = decode_text(in);
        pool->mirror_share = (unsigned)decode_at_most(in, SHARE_UNIT);
    }
    pool->replicas = (unsigned)decode_at_most(in, REPLICAS_MAX);
    pool->failover = decode_number(in);
    decoder_expect(in, pool->name && pool->replicas > 0);
    struct address discover;
    if (decode_address(in, &discover))
        pool->discover = memcpy(xmalloc(sizeof discover), &discover, sizeof discover);
    bool has_secret = decode_rules(in, &pool->placement, keyring);
    decode_members(in, pool, found);
    if (!has_secret) {
        keyring->lacked_one |= pool->server_count + found->count > 0;
        drop_members(pool, found);
    }
}

static void bind_members(struct decoder *in, struct pool *pool, const struct revival *revival)
{
    size_t count = decode_count(in);
    decoder_expect(in, pool->member_count == count || pool->member_count == 0);
    for (size_t i = 0; i < count; i++) {
        const struct ledger *ledger = revival_ledger(revival, decode_number(in));
        if (i < pool->member_count) {
            pool->members[i].server = server_find(&pool->members[i].address);
            pool->members[i].ledger_id = ledger ? ledger->id : 0;
        }
    }
}

struct layout *stored_layout_decode(struct decoder *in, const struct revival *revival,
                                    struct keyring *keyring)
{
    struct config *config = xcalloc(1, sizeof *config);
    config->references = 1;
    config->pool_count = decode_count(in);
    config->pools = xcalloc(config->pool_count, sizeof *config->pools);
    struct discovery *found = xcalloc(config->pool_count, sizeof *found);
    for (size_t i = 0; i < config->pool_count; i++)
        decode_pool(in, &config->pools[i], &found[i], keyring);

    struct layout *layout = in->failed ? NULL : layout_build(config, found);
    for (size_t i = 0; i < config->pool_count; i++)
        free(found[i].addresses);
    free(found);
    config_release(config);
    for (size_t i = 0; layout && i < layout->pool_count; i++)
        bind_members(in, &layout->pools[i], revival);
    if (!in->failed)
        return layout;
    layout_release(layout);
    return NULL;
}
