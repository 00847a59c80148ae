#include "state/secrets.h"

#include "base/alloc.h"
#include "map/placement.h"

static struct secret_key *secrets;
static size_t secret_count;

void secrets_remember(const uint8_t bytes[HASH_SECRET_SIZE])
{
    placement_remember_secret(bytes);
    for (size_t i = 0; i < secret_count; i++)
        if (memcmp(secrets[i].bytes, bytes, HASH_SECRET_SIZE) == 0)
            return;
    secrets = xreallocarray(secrets, secret_count + 1, sizeof *secrets);
    memcpy(secrets[secret_count++].bytes, bytes, HASH_SECRET_SIZE);
}

void secrets_remember_all(const struct config *config)
{
    for (size_t i = 0; config && i < config->pool_count; i++)
        secrets_remember(config->pools[i].placement.hasher.secret);
}

const struct secret_key *secrets_list(size_t *count)
{
    *count = secret_count;
    return secrets;
}
