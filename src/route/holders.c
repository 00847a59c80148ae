#include "route/holders.h"

#include "base/alloc.h"
#include "route/reach.h"

static void add(struct holders *holders, struct server *server, bool is_owner)
{
    for (size_t i = 0; i < holders->count; i++) {
        if (server_is_same(holders->list[i].server, server)) {
            holders->list[i].is_owner |= is_owner;
            return;
        }
    }
    holders->list[holders->count++] = (struct holder){server, is_owner};
}

static void add_pool(struct holders *holders, const struct pool *pool)
{
    holders->lacks_an_owner |= !pool->ring;
    for (size_t i = 0; i < pool->node_count; i++)
        if (pool->nodes[i].weight > 0)
            add(holders, pool->nodes[i].server, true);
    const struct handover *handover = &current_view->snapshot->handovers[pool->index];
    if (!handover_needs_servers(handover))
        return;
    holders->keys_move = true;
    for (size_t i = 0; i < handover->server_count; i++)
        add(holders, handover->servers[i], false);
}

struct holders holders_find(uint32_t space)
{
    const struct layout *layout = current_view->layout;
    struct holders holders = {
        .list = xcalloc(current_view->snapshot->server_count + 1, sizeof *holders.list),
        .lacks_an_owner = space && !layout_pool_in_space(layout, space)};
    FOR_EACH_REACHED_POOL (layout, space)
        add_pool(&holders, pool);
    return holders;
}

static const struct node *node_of(const struct server *server, const struct node **nodes,
                                  size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (server_is_same(nodes[i]->server, server))
            return nodes[i];
    return NULL;
}

/* The node as which a read of the key asks the server, or NULL. */
static const struct node *node_asked(const struct server *server, const struct pool *pool,
                                     uint32_t space, const struct dumped_key *key)
{
    const struct node *nodes[HANDOVER_OWNERS_MAX];
    const struct node *node = node_of(
        server, nodes, pool_replicas(pool, pool_position(pool, key->text, key->length), nodes));
    const struct handover *handover = &current_view->snapshot->handovers[pool->index];
    if (node || !handover_needs_servers(handover))
        return node;
    return node_of(server, nodes,
                   handover_previous_owners(handover, space, key->text, key->length, nodes));
}

static bool is_old(struct server *server, const struct dumped_key *key)
{
    struct missed *missed = &server->ledger->missed;
    struct missed_record record;
    /* An item that has missed only a touch is still good. */
    return missed_find(missed, key->text, key->length, &record) && record.expires_by == 0;
}

const struct node *holder_serving(struct server *server, uint32_t space,
                                  const struct dumped_key *key)
{
    const struct layout *layout = current_view->layout;
    const struct pool *pool = layout_pool_for(layout, space, key->text, key->length);
    if (!pool)
        return NULL;
    space = layout_space_of(layout, pool, key->text, key->length);
    const struct node *node = node_asked(server, pool, space, key);
    return node && !is_old(server, key) ? node : NULL;
}
