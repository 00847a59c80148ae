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
    return pool && !pool->config->port_only && !pool->mirror_of && !lists(next, &server->address) &&
           snapshot_pool_uses(running, pool, server);
}

static void check_newcomer(const struct snapshot *running, const struct config *next,
                           const struct pool_config *taker, const struct server_config *newcomer,
                           struct source *source)
{
    const struct server *server = server_find(&newcomer->address);
    if (!server || taker->port_only || config_source_of(next, taker->name) ||
        has_node(running, taker->name, server))
        return;
    for (const struct pool_config *giver = next->pools; giver < next->pools + next->pool_count;
         giver++)
        if (giver != taker && will_hand_over_from(running, giver, server) &&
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

void transfers_refuse(const struct snapshot *running, const struct config *next,
                      struct source *source)
{
    for (const struct pool_config *pool = next->pools; pool < next->pools + next->pool_count;
         pool++)
        for (size_t i = 0; i < pool->server_count; i++)
            check_newcomer(running, next, pool, &pool->servers[i], source);
    for (size_t i = 0; i < next->listen_count; i++)
        check_new_port(running, next, &next->listen[i], source);
}
