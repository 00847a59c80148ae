#include "config/validate.h"

#include <string.h>

#include "config/etcd_settings.h"
#include "config/pool_access.h"

static void validate_hash(const struct pool_config *pool, const struct section *section)
{
    bool keyed = pool->placement.hasher.function == hash_function_find("siphash");
    bool in_file = section_has(section, "hash_key_file");
    const char *key = in_file ? "hash_key_file" : "hash_key";

    if (in_file && section_has(section, "hash_key"))
        section_error(section, key, "hash_key and hash_key_file are both set: remove one");
    if (section->flawed)
        return;
    if (keyed && !section_has(section, key))
        section_error(section, "hash",
                      "siphash needs a secret: add hash_key or hash_key_file, with 32 hex digits");
    if (!keyed && section_has(section, key))
        section_error(section, key, "%s is only for siphash: add hash = siphash, or remove it",
                      key);

    enum distribution distribution = pool->placement.distribution;
    if (distribution == DISTRIBUTION_RING)
        return;
    if (distribution_hash(distribution) && section_has(section, "hash"))
        section_error(section, "hash", "%s comes with a hash of its own: remove this line",
                      distribution_names[distribution]);
    if (!distribution_hash(distribution) && !section_has(section, "hash"))
        section_warning(section, "distribution",
                        "hash is unset, so it is xxh3, which no twemproxy or libmemcached fleet "
                        "uses: set it (twemproxy's default is fnv1a_64)");
    if (section_has(section, "vnodes"))
        section_warning(section, "vnodes",
                        "vnodes has no effect unless distribution is ring: remove it");
}

static void validate_policies(const struct pool_config *pool, const struct section *section)
{
    if (pool->failover && pool->replicas > 1)
        section_error(section, "failover",
                      "failover cannot go with replicas, which already go on to the next server: "
                      "remove failover");
    if (pool->sweep && section_has(section, "sweep") && !pool->handover && !section->flawed)
        section_error(section, "sweep",
                      "sweep runs during a hand-over, but handover is off: remove one of the two");
    if (pool->deadline < pool->timeout)
        section_warning(section, "deadline",
                        "deadline is below timeout, so requests fail before a slow server is "
                        "noticed: raise it, or lower timeout");
}

static bool has_server_in_zone(const struct config *config, const char *zone)
{
    for (const struct pool_config *pool = config->pools; pool < config->pools + config->pool_count;
         pool++)
        for (size_t i = 0; i < pool->server_count; i++)
            if (pool->servers[i].zone && strcmp(pool->servers[i].zone, zone) == 0)
                return true;
    return false;
}

static void warn_about_proxy(struct draft *draft)
{
    const struct config *config = draft->config;
    const struct section *proxy = &draft->proxy;
    if (config->zone && !has_server_in_zone(config, config->zone))
        section_warning(proxy, "zone",
                        "no server has zone=%s, so reads prefer none: check its spelling",
                        config->zone);
    if (section_has(proxy, "max_value_size") && config->max_value_size > config->memory_limit)
        section_warning(proxy, "max_value_size",
                        "a value of max_value_size does not fit in memory_limit: raise the limit");
}

void validate(struct draft *draft)
{
    const struct config *config = draft->config;
    if (!config->pool_count && !draft->source.error_count)
        report_error(&draft->source, 1,
                     "the file %s: add [pool main] and a line such as server = 10.0.0.1:11211",
                     draft->proxy.line ? "has no pool" : "is empty");

    for (size_t i = 0; i < config->pool_count; i++) {
        validate_servers(&config->pools[i], &draft->pools[i]);
        validate_hash(&config->pools[i], &draft->pools[i]);
        validate_policies(&config->pools[i], &draft->pools[i]);
        pool_access_load(config, &config->pools[i], &draft->pools[i]);
    }
    validate_ports(draft);
    validate_addresses(draft);
    etcd_settings_validate(draft);
    port_guards_load(draft);
    validate_rules(draft);
    if (draft->source.error_count)
        return;
    warn_about_proxy(draft);
    exposure_warn(draft);
}
