#include "route/reach.h"

bool reach_has_server(const struct snapshot *snapshot, uint32_t space, const struct server *server)
{
    FOR_EACH_REACHED_POOL (snapshot->layout, space)
        if (snapshot_pool_uses(snapshot, pool, server))
            return true;
    return false;
}

bool reach_has_live_server(const struct snapshot *snapshot, const struct pool *pool)
{
    const struct handover *handover = &snapshot->handovers[pool->index];
    bool is_live = false;
    for (size_t i = 0; i < pool->node_count; i++)
        is_live |= !pool->nodes[i].server->down;
    for (size_t i = 0; i < handover->server_count; i++)
        is_live |= !handover->servers[i]->down;
    return is_live;
}

enum reach_state reach_state(const struct snapshot *snapshot, uint32_t space)
{
    enum reach_state state = REACH_NONE;
    FOR_EACH_REACHED_POOL (snapshot->layout, space) {
        if (pool->lease->is_refused)
            return REACH_NONE;
        if (!pool_has_lease(pool) && reach_has_live_server(snapshot, pool))
            state = REACH_SOON;
        else if (state == REACH_NONE)
            state = REACH_READY;
    }
    return state;
}
