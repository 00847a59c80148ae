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
    if (server->ledger->owes_flush)
        return "owes_flush";
    return server->ledger->withheld ? "withheld" : "up";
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
    return !snapshot_is_member(snapshot, server) && !standing_is_next(server);
}

bool fleet_is_held_open(const struct snapshot *snapshot, const struct handover *handover)
{
    return handover->held_open && !snapshot->shared;
}

double fleet_handover_seconds_left(const struct handover *handover, uint64_t now)
{
    enum handover_phase phase = handover_phase(handover, now);
    if (phase == HANDOVER_NONE)
        return 0;
    uint64_t end = phase == HANDOVER_MOVING ? handover->moves_until : handover->deletes_until;
    if (end == UINT64_MAX)
        return INFINITY;
    return end > now ? (double)(end - now) / SECOND : 0;
}
