#include "admin/fleet.h"

#include "base/clock.h"
#include "map/domain.h"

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
    if (server->map.is_contested)
        return "contested";
    return ledger_withholds(server->ledger) || !server_is_up(server) ? "withheld" : "up";
}

size_t fleet_live_owners(const struct pool *pool)
{
    size_t count = 0;
    for (size_t i = 0; i < pool->node_count; i++)
        count += pool->nodes[i].share > 0 && fleet_is_serving(pool->nodes[i].server);
    return count;
}

static const char *name_in(const struct layout *layout, const struct server *server)
{
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        for (size_t i = 0; i < pool->node_count; i++)
            if (pool->nodes[i].server == server)
                return pool->nodes[i].name;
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
    name = name ? name : name_in(snapshot->wanted, server);
    return name ? name : server->address.text;
}

static bool part_is_learning(const struct domain_part *part)
{
    struct domain *domain = part->domain;
    pthread_mutex_lock(&domain->mutex);
    bool is_learning = domain->map && domain->map->stage == MAP_LEARNING;
    pthread_mutex_unlock(&domain->mutex);
    return is_learning && part->history.is_switching && part->history.other_count > 0;
}

bool fleet_is_learning(const struct snapshot *snapshot, const struct pool *pool)
{
    for (size_t i = 0; i < snapshot->part_count; i++)
        if (snapshot->parts[i].lease == pool->lease)
            return part_is_learning(&snapshot->parts[i]);
    return false;
}

bool fleet_is_next(const struct snapshot *snapshot, const struct server *server)
{
    for (size_t i = 0; i < snapshot->part_count; i++)
        if (part_is_learning(&snapshot->parts[i]) &&
            name_in(snapshot->parts[i].history.others[0], server))
            return true;
    return false;
}

bool fleet_is_removed(const struct snapshot *snapshot, const struct server *server)
{
    return !snapshot_has_node(snapshot, server) && snapshot_clients_use(snapshot, server) &&
           !fleet_is_next(snapshot, server);
}

bool fleet_may_switch_off(const struct snapshot *snapshot, const struct server *server)
{
    bool is_needed = layout_gives_keys_to(snapshot->layout, server) ||
                     layout_gives_keys_to(snapshot->wanted, server);
    for (size_t i = 0; !is_needed && i < snapshot->layout->pool_count; i++)
        is_needed = handover_has_server(&snapshot->handovers[i], server);
    return !is_needed;
}

enum sweep_state fleet_sweep_state(const struct handover_progress *progress, bool is_over)
{
    enum sweep_state state = progress->sweep;
    if (state == SWEEP_RUNNING || (state == SWEEP_OFF && progress->servers_to_sweep > 0))
        return is_over ? SWEEP_INCOMPLETE : SWEEP_RUNNING;
    return state;
}

double fleet_handover_seconds_left(const struct handover *handover, const struct pool *pool)
{
    uint64_t end = handover->started + pool->config->handover;
    return fleet_handover_is_timed(handover) && end > clock_now()
               ? (double)(end - clock_now()) / SECOND
               : 0;
}

bool fleet_is_refilling(const struct pool *pool, const struct node *node, double *share)
{
    const struct server *server = node->server;
    /* After an upgrade, the earlier program's word holds until this one has asked the server. */
    bool is_vouched_for = server->was_whole && server->map.judged_boot == 0;
    /* The boot first, since `lacks_keys` is set before it. */
    bool may_have_restarted = !is_vouched_for && !server_has_known_boot(server);
    *share = may_have_restarted ? 0 : server->map.refilled_percent / 100.0;
    return pool_is_replicated(pool) && node->weight > 0 &&
           (may_have_restarted || server->map.lacks_keys);
}
