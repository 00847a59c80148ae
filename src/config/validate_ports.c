#include "config/validate.h"

#include <string.h>

static void refuse_clients(struct draft *draft, const struct pool_config *mirror, int line)
{
    struct source *source = &draft->source;
    if (mirror->prefix_count > 0)
        report_error(source, line,
                     "pool \"%s\" has a prefix, and a mirror serves no clients: remove the prefix, "
                     "or remove this line to promote it",
                     mirror->name);
    else if (config_has_port(draft->config, mirror->name))
        report_error(source, line,
                     "a listen line names pool \"%s\", and a mirror serves no clients: remove that "
                     "line, or remove this one to promote it",
                     mirror->name);
    else if (!mirror->port_only)
        report_error(source, line,
                     "pool \"%s\" would take the remaining keys, as the only one without a prefix, "
                     "and a mirror serves no clients: add a pool without a prefix for those keys, "
                     "or remove another pool's prefix lines",
                     mirror->name);
}

static void validate_mirror(struct draft *draft, const struct pool_config *pool, int line)
{
    struct source *source = &draft->source;
    const struct pool_config *mirror = config_pool_named(draft->config, pool->mirror);
    const struct pool_config *first = config_source_of(draft->config, pool->mirror);
    if (!mirror)
        report_unknown(source, line, "pool", pool->mirror, draft->pool_names);
    else if (mirror == pool)
        report_error(source, line, "pool \"%s\" cannot be its own mirror: name another pool",
                     pool->name);
    else if (mirror->mirror)
        report_error(source, line,
                     "pool \"%s\" has a mirror itself, and mirrors do not chain: remove one of the "
                     "two mirror lines",
                     mirror->name);
    else if (first != pool)
        report_error(source, line,
                     "pool \"%s\" is already the mirror of pool \"%s\": give each pool a mirror of "
                     "its own",
                     mirror->name, first->name);
    else
        refuse_clients(draft, mirror, line);
}

static void validate_pool_names(struct draft *draft)
{
    const struct config *config = draft->config;
    for (size_t i = 0; i < config->listen_count; i++) {
        const struct listener_config *listener = &config->listen[i];
        if (listener->pool && !config_pool_named(config, listener->pool))
            report_unknown(&draft->source, listener->line, "pool", listener->pool,
                           draft->pool_names);
    }
    for (size_t i = 0; i < config->pool_count; i++)
        if (config->pools[i].mirror)
            validate_mirror(draft, &config->pools[i], section_line(&draft->pools[i], "mirror"));
}

static void refuse_equal_spaces(struct draft *draft)
{
    const struct config *config = draft->config;
    uint32_t spaces[POOLS_MAX];
    for (size_t i = 0; i < config->pool_count; i++) {
        const char *name = config->pools[i].name;
        spaces[i] = config_pool_space(name);
        for (size_t j = 0; j < i; j++)
            if (spaces[j] == spaces[i] && strcmp(config->pools[j].name, name) != 0)
                report_error(&draft->source, draft->pools[i].line,
                             "the names of pools \"%s\" and \"%s\" have the same hash, which is "
                             "what keeps their keys apart: rename one",
                             config->pools[j].name, name);
    }
}

static void mark_port_only_pools(struct config *config)
{
    size_t without_prefix = 0;
    size_t mirrors = 0; /* among those */
    for (size_t i = 0; i < config->pool_count; i++) {
        const struct pool_config *pool = &config->pools[i];
        without_prefix += pool->prefix_count == 0;
        mirrors += pool->prefix_count == 0 && config_source_of(config, pool->name);
    }
    /* Beside a prefix they count, since a pool that has a map of its own cannot join another's. */
    if (without_prefix < config->pool_count)
        mirrors = 0;
    for (size_t i = 0; i < config->pool_count; i++) {
        struct pool_config *pool = &config->pools[i];
        bool leaves_keys =
            config_source_of(config, pool->name)
                ? without_prefix > 1
                : without_prefix - mirrors > 1 && config_has_port(config, pool->name);
        pool->port_only = pool->prefix_count == 0 && leaves_keys;
    }
}

static void refuse_second_default_pool(struct draft *draft)
{
    const struct pool_config *first = NULL;
    for (size_t i = 0; i < draft->config->pool_count; i++) {
        const struct pool_config *pool = &draft->config->pools[i];
        if (pool->prefix_count || pool->port_only || draft->pools[i].flawed)
            continue;
        if (first)
            report_error(&draft->source, draft->pools[i].line,
                         "pools \"%s\" and \"%s\" both have no prefix, and only one can take the "
                         "remaining keys: give one a prefix, or a port of its own with "
                         "listen = ADDRESS pool=NAME, or make it the other's mirror",
                         first->name, pool->name);
        else
            first = pool;
    }
}

static void warn_of_useless_listeners(struct draft *draft)
{
    const struct config *config = draft->config;
    bool has_mirror = false;
    for (size_t i = 0; i < config->pool_count; i++) {
        if (!config->pools[i].port_only)
            return;
        has_mirror |= config->pools[i].mirror != NULL;
    }
    for (size_t i = 0; i < config->listen_count; i++)
        if (!config->listen[i].pool)
            report_warning(&draft->source, config->listen[i].line,
                           "no pool takes the keys that come to %s, since each has a port of its "
                           "own and no prefix%s: add pool=NAME, or remove this line",
                           config->listen[i].address.text, has_mirror ? ", or is a mirror" : "");
}

void validate_ports(struct draft *draft)
{
    if (draft->config->pool_count == 0)
        return;
    size_t errors_before = draft->source.error_count;
    mark_port_only_pools(draft->config);
    validate_pool_names(draft);
    /* A `listen` or `mirror` line that is wrong may be the one that was to name the second pool. */
    bool ports_known = !draft->proxy.flawed && draft->source.error_count == errors_before;
    refuse_equal_spaces(draft);
    if (ports_known)
        refuse_second_default_pool(draft);
    warn_of_useless_listeners(draft);
}
