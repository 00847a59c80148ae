#include "plan/transfers.h"

#include <string.h>

static bool lists(const struct pool_config *pool, const struct address *address)
{
    for (size_t i = 0; i < pool->server_count; i++)
        if (strcmp(pool->servers[i].address.text, address->text) == 0)
            return true;
    return false;
}

static bool has_node(const struct snapshot *running, const char *name, const struct server *server)
{
    const struct pool *pool = layout_pool_named(running->layout, name);
    return pool && pool_has_server(pool, server);
}

/* Even with `handover = off`, a change has both owners in use for a few leases. */
static bool will_hand_over_from(const struct snapshot *running, const struct pool_config *next,
                                const struct server *server)
{
    const struct pool *pool = layout_pool_named(running->layout, next->name);
    return pool && !pool->mirror_of && !lists(next, &server->address) &&
           snapshot_pool_uses(running, pool, server);
}

static void check_newcomer(const struct snapshot *running, const struct config *next,
                           const struct pool_config *taker, const struct server_config *newcomer,
                           struct source *source)
{
    const struct server *server = server_find(&newcomer->address);
    if (!server || config_source_of(next, taker->name) || has_node(running, taker->name, server))
        return;
    /* A pool that has a map goes by that until the server is free. A new one starts on it. */
    bool is_new = !layout_pool_named(running->layout, taker->name);
    for (const struct pool_config *giver = next->pools; giver < next->pools + next->pool_count;
         giver++)
        if (giver != taker && (is_new || !(giver->port_only || taker->port_only)) &&
            will_hand_over_from(running, giver, server) &&
            (config_has_port(next, giver->name) || config_has_port(next, taker->name)))
            report_error(source, newcomer->line,
                         "pool \"%s\" would hand over from %s, and take the items of pool \"%s\" "
                         "there for its own: take the server out first, and add it here once that "
                         "hand-over has ended",
                         giver->name, newcomer->address.text, taker->name);
}

/* Pools without a port may share a server, and do so until the hand-over from it has ended. */
static void check_new_port(const struct snapshot *running, const struct config *next,
                           const struct listener_config *listener, struct source *source)
{
    const struct layout *layout = running->layout;
    const struct pool *pool = listener->pool ? layout_pool_named(layout, listener->pool) : NULL;
    if (!pool || pool->mirror_of || config_has_port(layout->config, listener->pool))
        return;
    for (const struct pool *other = layout->pools; other < layout->pools + layout->pool_count;
         other++) {
        if (other == pool || other->mirror_of || !config_pool_named(next, other->config->name))
            continue;
        for (size_t i = 0; i < running->server_count; i++)
            if (snapshot_pool_uses(running, pool, running->servers[i]) &&
                snapshot_pool_uses(running, other, running->servers[i]))
                report_error(
                    source, listener->line,
                    "pool \"%s\" still shares %s with pool \"%s\", so this port could read "
                    "that pool's items: part them first, and add the port once that "
                    "hand-over has ended",
                    listener->pool, running->servers[i]->address.text, other->config->name);
    }
}

static bool has_plain_port(const struct config *config)
{
    for (size_t i = 0; i < config->listen_count; i++)
        if (!config->listen[i].pool)
            return true;
    return false;
}

static bool has_plain_pool(const struct config *config)
{
    for (size_t i = 0; i < config->pool_count; i++)
        if (!config->pools[i].port_only)
            return true;
    return false;
}

/* NULL if either file lacks the pool, or has it as a mirror. */
static const struct pool_config *former_of(const struct config *running, const struct config *next,
                                           const struct pool_config *pool)
{
    return config_source_of(running, pool->name) || config_source_of(next, pool->name)
               ? NULL
               : config_pool_named(running, pool->name);
}

/* For a pool that turns `port_only` or stops being so: whether its map is another pool's too. */
static bool shares_map(const struct config *running, const struct config *next,
                       const struct pool_config *pool)
{
    for (const struct pool_config *other = next->pools; other < next->pools + next->pool_count;
         other++) {
        const struct pool_config *former = former_of(running, next, other);
        if (other != pool && former && !(pool->port_only ? former : other)->port_only)
            return true;
    }
    return false;
}

/* Two maps cannot change as one, so neither a pool nor a plain port's keys may pass between two. */
static void check_map(const struct config *running, const struct config *next,
                      const struct pool_config *pool, struct source *source)
{
    const struct pool_config *former = former_of(running, next, pool);
    if (!former || former->port_only == pool->port_only)
        return;
    bool moves_keys = has_plain_port(running) && has_plain_pool(running) && has_plain_port(next) &&
                      has_plain_pool(next);
    if (!moves_keys && !shares_map(running, next, pool))
        return;
    if (pool->port_only)
        report_error(source, 0,
                     "only its own port would reach pool \"%s\", and the proxies cannot make that "
                     "change together: give it a `prefix`, even one that no key has",
                     pool->name);
    else
        report_error(
            source, 0,
            "only its own port has reached pool \"%s\", and the proxies cannot change that "
            "together: take the pool out first, and put it back once every proxy has that file",
            pool->name);
}

void transfers_refuse(const struct snapshot *running, const struct config *next,
                      struct source *source)
{
    for (const struct pool_config *pool = next->pools; pool < next->pools + next->pool_count;
         pool++) {
        check_map(running->wanted->config, next, pool, source);
        for (size_t i = 0; i < pool->server_count; i++)
            check_newcomer(running, next, pool, &pool->servers[i], source);
    }
    for (size_t i = 0; i < next->listen_count; i++)
        check_new_port(running, next, &next->listen[i], source);
}
