#include "plan/transfers.h"

#include <string.h>

static bool lists(const struct pool_config *pool, const struct address *address)
{
    for (size_t i = 0; i < pool->server_count; i++)
        if (strcmp(pool->servers[i].address.text, address->text) == 0)
            return true;
    return false;
}

static bool has_member(const struct snapshot *running, const char *name,
                       const struct server *server)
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
        has_member(running, taker->name, server))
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

void transfers_refuse(const struct snapshot *running, const struct config *next,
                      struct source *source)
{
    for (const struct pool_config *pool = next->pools; pool < next->pools + next->pool_count;
         pool++)
        for (size_t i = 0; i < pool->server_count; i++)
            check_newcomer(running, next, pool, &pool->servers[i], source);
}
