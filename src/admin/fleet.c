#include "admin/fleet.h"

#include <math.h>

#include "admin/standing.h"
#include "base/clock.h"

bool fleet_is_serving(const struct server *server)
{
    return server->endpoint_version && server_is_up(server);
}

const char *fleet_health(const struct server *server)
{
    if (!server->endpoint_version)
        return "unresolved";
    if (server->down)
        return "down";
    return ledger_withholds(server->ledger) ? "withheld" : "up";
}

size_t fleet_live_owners(const struct pool *pool)
{
    size_t count = 0;
    for (size_t i = 0; i < pool->member_count; i++)
        count += pool->members[i].share > 0 && fleet_is_serving(pool->members[i].server);
    return count;
}

static const char *name_in(const struct layout *layout, const struct server *server)
{
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        for (size_t i = 0; i < pool->member_count; i++)
            if (pool->members[i].server == server)
                return pool->members[i].name;
    return NULL;
}

const char *fleet_server_name(const struct snapshot *snapshot, const struct server *server)
{
    const char *name = name_in(snapshot->layout, server);
    for (size_t pool = 0; !name && pool < snapshot->layout->pool_count; pool++) {
        const struct handover *handover = &snapshot->handovers[pool];
        for (size_t i = 0; !name && i < handover->previous_count; i++)
            name = name_in(handover->previous[i], server);
    }
    return name ? name : server->address.text;
}

bool fleet_is_removed(const struct snapshot *snapshot, const struct server *server)
{
    return !snapshot_is_member(snapshot, server) && snapshot_clients_use(snapshot, server);
}

double fleet_handover_seconds_left(const struct handover *handover, const struct pool *pool)
{
    uint64_t end = handover->started + pool->config->handover;
    return handover->phase == HANDOVER_MOVING && end > clock_now()
               ? (double)(end - clock_now()) / SECOND
               : 0;
}
