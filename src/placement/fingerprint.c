#include "placement/fingerprint.h"

#include <endian.h>
#include <sodium.h>
#include <string.h>

static void add_number(crypto_generichash_state *state, uint64_t number)
{
    number = htole64(number);
    crypto_generichash_update(state, (const uint8_t *)&number, sizeof number);
}

/*
 * Only a prefix that takes keys into the pool or out of it counts, not one that repeats another. So
 * none does for a pool that only its ports reach, and no other kind of pool adds just the 0.
 */
static void add_prefixes(crypto_generichash_state *state, const struct layout *layout,
                         const struct pool *pool)
{
    add_number(state, pool == layout->default_pool);
    for (size_t i = 0; i < layout->prefix_count; i++) {
        const struct pool_prefix *prefix = &layout->prefixes[i];
        const struct pool *otherwise = prefix->parent ? prefix->parent->pool : layout->default_pool;
        if ((prefix->pool == pool) != (otherwise == pool))
            crypto_generichash_update(state, (const uint8_t *)prefix->text, prefix->length + 1);
    }
}

/* The pool's own fingerprint mixes the secret in by a weak hash. Keyed BLAKE2b hides it. */
uint64_t layout_pool_fingerprint(const struct layout *layout, const struct pool *pool)
{
    crypto_generichash_state state;
    crypto_generichash_init(&state, pool->config->placement.hasher.secret, HASH_SECRET_SIZE,
                            crypto_generichash_BYTES_MIN);
    add_number(&state, pool->fingerprint);
    add_prefixes(&state, layout, pool);
    uint8_t digest[crypto_generichash_BYTES_MIN];
    crypto_generichash_final(&state, digest, sizeof digest);
    uint64_t fingerprint;
    memcpy(&fingerprint, digest, sizeof fingerprint);
    return le64toh(fingerprint);
}
