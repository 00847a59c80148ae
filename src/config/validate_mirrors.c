#include "config/validate_mirrors.h"

#include <stdlib.h>

#include "base/alloc.h"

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

static void validate_mirror(struct draft *draft, const struct pool_config *pool, int line,
                            const char *const *names)
{
    struct source *source = &draft->source;
    const struct pool_config *mirror = config_pool_named(draft->config, pool->mirror);
    const struct pool_config *first = config_source_of(draft->config, pool->mirror);
    if (!mirror)
        report_unknown(source, line, "pool", pool->mirror, names);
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

void validate_mirrors(struct draft *draft)
{
    const struct config *config = draft->config;
    const char **names = xcalloc(config->pool_count + 1, sizeof *names);
    for (size_t i = 0; i < config->pool_count; i++)
        names[i] = config->pools[i].name;
    for (size_t i = 0; i < config->pool_count; i++)
        if (config->pools[i].mirror)
            validate_mirror(draft, &config->pools[i], section_line(&draft->pools[i], "mirror"),
                            names);
    free(names);
}
