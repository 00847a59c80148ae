#include "config/config.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"

struct config *config_retain(struct config *config)
{
    config->references++;
    return config;
}

struct config *config_derive(struct config *origin, size_t pool_count)
{
    struct config *config = xmalloc(sizeof *config);
    *config = *origin;
    config->references = 1;
    config->origin = config_retain(origin);
    config->pools = xcalloc(pool_count, sizeof *config->pools);
    config->pool_count = pool_count;
    return config;
}

static void pool_config_free(struct pool_config *pool)
{
    for (size_t i = 0; i < pool->server_count; i++) {
        free(pool->servers[i].name);
        free(pool->servers[i].zone);
    }
    for (size_t i = 0; i < pool->prefix_count; i++)
        free(pool->prefixes[i]);
    free(pool->name);
    free(pool->servers);
    free(pool->discover);
    free(pool->placement.hasher.skip_prefix);
    free(pool->prefixes);
}

static void free_lent(struct pool_config *pool)
{
    free(pool->mirror);
    free(pool->hash_key_file);
    free(pool->tls_ca);
    free(pool->tls_server_name);
    free(pool->tls_cert);
    free(pool->tls_key);
    free(pool->auth_file);
    access_release(pool->access);
}

static void free_settings(struct config *config)
{
    for (size_t i = 0; i < config->pool_count; i++)
        free_lent(&config->pools[i]);
    for (size_t i = 0; i < config->listen_count; i++)
        free(config->listen[i].pool);
    free(config->listen);
    free(config->admin);
    free(config->resolv_conf);
    free(config->zone);
    free(config->pid_file);
    free(config->state_dir);
    for (size_t i = 0; i < config->etcd_count; i++)
        free(config->etcd[i]);
    free(config->etcd);
    free(config->group);
    free(config->text);
    free(config->etcd_ca);
    free(config->etcd_cert);
    free(config->etcd_key);
    free(config->etcd_auth_file);
    free(config->tls_cert);
    free(config->tls_key);
    free(config->tls_client_ca);
    free(config->auth_file);
    free(config->admin_token_file);
    tls_context_release(config->client_tls);
    tls_context_release(config->admin_tls);
    users_release(config->users);
    free(config->admin_token);
    rules_free(config->rules);
}

void config_release(struct config *config)
{
    while (config && --config->references == 0) {
        struct config *origin = config->origin;
        for (size_t i = 0; i < config->pool_count; i++)
            pool_config_free(&config->pools[i]);
        if (!origin)
            free_settings(config);
        free(config->pools);
        free(config);
        config = origin;
    }
}

const struct pool_config *config_pool_named(const struct config *config, const char *name)
{
    for (size_t i = 0; i < config->pool_count; i++)
        if (strcmp(config->pools[i].name, name) == 0)
            return &config->pools[i];
    return NULL;
}

const struct pool_config *config_source_of(const struct config *config, const char *mirror)
{
    for (size_t i = 0; i < config->pool_count; i++)
        if (config->pools[i].mirror && strcmp(config->pools[i].mirror, mirror) == 0)
            return &config->pools[i];
    return NULL;
}

bool config_has_port(const struct config *config, const char *pool)
{
    for (size_t i = 0; i < config->listen_count; i++)
        if (config->listen[i].pool && strcmp(config->listen[i].pool, pool) == 0)
            return true;
    return false;
}

uint32_t config_pool_space(const char *name)
{
    return (uint32_t)XXH3_64bits(name, strlen(name)) | 1;
}

char *config_default_name(enum distribution distribution, const struct address *address)
{
    /* Each client's own spelling. */
    if (distribution == DISTRIBUTION_PHP_CONSISTENT && !address->port)
        return xasprintf("unix://%s:0", address->host);
    if ((distribution == DISTRIBUTION_DALLI || distribution == DISTRIBUTION_PYMEMCACHE) &&
        address->port)
        return xasprintf("%s:%u", address->host, address->port);
    if (distribution == DISTRIBUTION_RING || distribution_hash(distribution))
        return xstrdup(address->text);

    /* As twemproxy has it: no brackets round IPv6, and a colon after a socket's path. */
    if (address->port == DEFAULT_PORT)
        return xstrdup(address->host);
    if (!address->port)
        return xasprintf("%s:", address->host);
    return xasprintf("%s:%u", address->host, address->port);
}

char *config_server_name(const struct pool_config *pool, const struct server_config *server)
{
    return server->name ? xstrdup(server->name)
                        : config_default_name(pool->placement.distribution, &server->address);
}
