#include "cluster/accesses.h"

#include <string.h>

#include "cluster/server.h"

static void assign(struct server *server, const struct pool *pool, uint64_t round)
{
    server_set_access(server, pool->config->access);
    server->access_round = round;
}

/* A group's pool that this proxy's file lacks runs on another pool's settings. */
static bool is_in_file(const struct layout *layout, const struct pool *pool)
{
    const struct config *file = layout->config->origin;
    for (size_t i = 0; file && i < file->pool_count; i++)
        if (strcmp(file->pools[i].name, pool->config->name) == 0)
            return true;
    return !file;
}

static void assign_in(const struct layout *layout, bool with_tls, uint64_t round)
{
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        struct access *access = pool->config->access;
        if (access_has_tls(access) != with_tls || !is_in_file(layout, pool))
            continue;
        for (size_t i = 0; i < pool->member_count; i++) {
            struct server *server = pool->members[i].server;
            if (server->access_round != round)
                assign(server, pool, round);
        }
    }
}

static void offer(struct server *server, const struct pool *pool)
{
    if (server->access_round == 0)
        assign(server, pool, 1);
}

void accesses_assign(struct routing now, const struct layout *peer)
{
    static uint64_t round = 1;
    round++;
    /* `discover` can give two pools one server. Neither's keys must then lose their TLS. */
    assign_in(now.layout, true, round);
    assign_in(now.layout, false, round);
    if (peer) {
        assign_in(peer, true, round);
        assign_in(peer, false, round);
    }
    accesses_complete(now.layout);
    for (size_t i = 0; i < now.layout->pool_count; i++)
        for (size_t j = 0; j < now.handovers[i].server_count; j++)
            offer(now.handovers[i].servers[j], &now.layout->pools[i]);
}

void accesses_complete(const struct layout *layout)
{
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        for (size_t i = 0; i < pool->member_count; i++)
            offer(pool->members[i].server, pool);
}
