#include "route/reach.h"

bool reach_has_server(const struct snapshot *snapshot, uint32_t space, const struct server *server)
{
    FOR_EACH_REACHED_POOL (snapshot->layout, space)
        if (snapshot_pool_uses(snapshot, pool, server))
            return true;
    return false;
}

enum reach_state reach_state(const struct snapshot *snapshot, uint32_t space)
{
    enum reach_state state = REACH_NONE;
    FOR_EACH_REACHED_POOL (snapshot->layout, space) {
        if (pool->lease->is_refused)
            return REACH_NONE;
        if (!pool_has_lease(pool) && snapshot_pool_is_live(snapshot, pool))
            state = REACH_SOON;
        else if (state == REACH_NONE)
            state = REACH_READY;
    }
    return state;
}
