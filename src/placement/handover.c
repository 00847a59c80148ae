#include "placement/handover.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "server/server.h"

bool pool_placed_alike(const struct pool *pool, const struct layout *layout,
                       const struct layout *other)
{
    const struct pool *namesake = layout_pool_named(other, pool->config->name);
    return namesake && namesake->fingerprint == pool->fingerprint &&
           (layout->prefix_fingerprint == other->prefix_fingerprint ||
            (pool->config->port_only && namesake->config->port_only));
}

/* Whether a key of `pool` may have belonged to `former`. Under other prefixes, any may have. */
static bool pool_may_take_keys(const struct pool *pool, const struct layout *layout,
                               const struct pool *former, const struct layout *earlier)
{
    return (earlier->prefix_fingerprint != layout->prefix_fingerprint && !pool->config->port_only &&
            !former->config->port_only) ||
           strcmp(former->config->name, pool->config->name) == 0;
}

static void add_holders(struct handover *handover, const struct pool *former)
{
    for (size_t i = 0; i < former->node_count; i++) {
        struct server *server = former->nodes[i].server;
        if (former->nodes[i].weight == 0 || handover_has_server(handover, server))
            continue;
        handover->servers =
            xreallocarray(handover->servers, handover->server_count + 1, sizeof(struct server *));
        handover->servers[handover->server_count++] = server;
    }
}

static void remember(struct handover *handover, const struct pool *pool,
                     const struct layout *layout, struct layout *other)
{
    if (pool_placed_alike(pool, layout, other))
        return;
    handover->previous[handover->previous_count++] = layout_retain(other);
    for (size_t i = 0; i < other->pool_count; i++)
        if (pool_may_take_keys(pool, layout, &other->pools[i], other))
            add_holders(handover, &other->pools[i]);
}

static void keep_outcome(struct handover *handover, const struct handover *earlier, bool reloaded)
{
    if (!earlier || !(earlier->progress || earlier->ended))
        return;
    handover->ended = earlier->progress ? earlier->progress : earlier->ended;
    handover->ended->references++;
    handover->ended_lately = earlier->progress || (earlier->ended_lately && !reloaded);
    if (earlier->progress)
        handover->ended->ended_at = time(NULL);
}

void handover_init(struct handover *handover, const struct pool *pool, const struct layout *layout,
                   struct routing before, const struct history *history, uint64_t now)
{
    const struct pool *namesake =
        before.layout ? layout_pool_named(before.layout, pool->config->name) : NULL;
    const struct handover *earlier = namesake ? &before.handovers[namesake->index] : NULL;
    *handover = (struct handover){.phase = history->phase, .is_switching = history->is_switching};
    for (size_t i = 0; i < history->other_count; i++)
        remember(handover, pool, layout, history->others[i]);
    if (handover->server_count == 0) {
        handover_destroy(handover);
        /* Its keys stay, but their names on stand-ins change with the map's other pools. */
        handover->is_switching = history->is_switching;
        keep_outcome(handover, earlier,
                     earlier && before.layout->config->origin != layout->config->origin);
        return;
    }

    bool continues = earlier && earlier->progress && earlier->progress->change == pool->change;
    handover->started = continues && !earlier->is_switching ? earlier->started : now;
    handover->progress = continues ? earlier->progress : xcalloc(1, sizeof *handover->progress);
    if (!continues)
        handover->progress->change = pool->change;
    handover->progress->references++;
}

/* The clock and the sweep race to the end, and a reload can set either back. */
double handover_fraction(const struct handover *handover, const struct pool *pool, uint64_t now)
{
    struct handover_progress *progress = handover->progress;
    if (handover->is_switching)
        return 0;
    double by_clock = handover_needs_servers(handover) ? (double)(now - handover->started) /
                                                             (double)MAX(pool->config->handover, 1)
                                                       : 1;
    double by_sweep = (double)progress->servers_swept / MAX(progress->servers_to_sweep, 1);
    progress->furthest = MIN(MAX(progress->furthest, MAX(by_clock, by_sweep)), 1);
    return progress->furthest;
}

bool handover_has_server(const struct handover *handover, const struct server *server)
{
    for (size_t i = 0; i < handover->server_count; i++)
        if (server_is_same(handover->servers[i], server))
            return true;
    return false;
}

size_t handover_previous_owners(const struct handover *handover, uint32_t space, const char *key,
                                size_t length, const struct node *owners[HANDOVER_OWNERS_MAX])
{
    size_t count = 0;
    for (size_t i = 0; i < handover->previous_count; i++) {
        const struct pool *pool = layout_pool_for(handover->previous[i], space, key, length);
        if (pool)
            count += pool_replicas(pool, pool_position(pool, key, length), owners + count);
    }
    return count;
}

static void release_progress(struct handover_progress *progress)
{
    if (progress && --progress->references == 0)
        free(progress);
}

void handover_destroy(struct handover *handover)
{
    release_progress(handover->progress);
    release_progress(handover->ended);
    for (size_t i = 0; i < handover->previous_count; i++)
        layout_release(handover->previous[i]);
    free(handover->servers);
    *handover = (struct handover){0};
}
