#include "cluster/handover.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "base/log.h"
#include "cluster/server.h"

/* Of the rings that a history keeps beyond those that it reads: about 50 MB. */
enum { POINTS_MAX = 1 << 22 };

/* The pool being handed over to, and the history gathered for it so far. */
struct history {
    struct handover *handover;
    const struct pool *pool;
    const struct layout *layout;
    size_t point_count; /* of the layouts that only writes use */
    bool keeps_all;     /* since another proxy may still read any of them */
};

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

static void add_server(struct server ***servers, size_t *count, struct server *server)
{
    for (size_t i = 0; i < *count; i++)
        if ((*servers)[i] == server)
            return;
    *servers = xreallocarray(*servers, *count + 1, sizeof(struct server *));
    (*servers)[(*count)++] = server;
}

static void add_holders(const struct history *history, const struct layout *earlier,
                        struct server ***servers, size_t *count)
{
    for (const struct pool *pool = earlier->pools; pool < earlier->pools + earlier->pool_count;
         pool++) {
        if (!pool_may_take_keys(history->pool, history->layout, pool, earlier))
            continue;
        for (size_t i = 0; i < pool->member_count; i++)
            if (pool->members[i].weight > 0)
                add_server(servers, count, pool->members[i].server);
    }
}

static bool held_keys_alike(const struct history *history, const struct layout *earlier,
                            const struct layout *other)
{
    for (const struct pool *pool = earlier->pools; pool < earlier->pools + earlier->pool_count;
         pool++)
        if (pool_may_take_keys(history->pool, history->layout, pool, earlier) &&
            !pool_placed_alike(pool, earlier, other))
            return false;
    return true;
}

static bool is_remembered(const struct history *history, const struct layout *earlier)
{
    for (size_t i = 0; i < history->handover->previous_count; i++)
        if (held_keys_alike(history, earlier, history->handover->previous[i]))
            return true;
    return false;
}

/* Such a pool's port has had items of its own, which those of another pool must not replace. */
static bool has_opened_up(const struct history *history, const struct layout *earlier)
{
    const struct pool *namesake = layout_pool_named(earlier, history->pool->config->name);
    return namesake && namesake->config->port_only && !namesake->mirror_of &&
           !history->pool->config->port_only;
}

/* Call newest first. */
static void remember(struct history *history, struct layout *earlier)
{
    struct handover *handover = history->handover;
    if (pool_placed_alike(history->pool, history->layout, earlier) ||
        is_remembered(history, earlier) || (!history->keeps_all && has_opened_up(history, earlier)))
        return;
    for (size_t i = 0; handover->previous_count >= HANDOVER_LAYOUTS_READ && i < earlier->pool_count;
         i++)
        history->point_count +=
            earlier->pools[i].ring ? ring_point_count(earlier->pools[i].ring) : 0;
    if (handover->previous_count < HANDOVER_LAYOUTS_MAX &&
        (history->keeps_all || history->point_count <= POINTS_MAX))
        handover->previous[handover->previous_count++] = layout_retain(earlier);
    else
        add_holders(history, earlier, &handover->forgotten, &handover->forgotten_count);
}

static bool is_running(const struct handover *handover, uint64_t now)
{
    return handover->progress && now < handover->deletes_until;
}

static void forget(struct handover *handover, struct server *const *servers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        add_server(&handover->forgotten, &handover->forgotten_count, servers[i]);
}

/* Returns the hand-over that this one merely continues, if the placement has not changed. */
static const struct handover *inherit(struct history *history, const struct routing *before,
                                      uint64_t now)
{
    const struct layout *last = before->layout;
    remember(history, before->layout);
    if (last->prefix_fingerprint != history->layout->prefix_fingerprint &&
        !history->pool->config->port_only) {
        /* Each history was kept true for its own pool's keys only, so none can be read from. */
        for (size_t i = 0; i < last->pool_count; i++)
            if (is_running(&before->handovers[i], now) && !handover_is_swept(&before->handovers[i]))
                forget(history->handover, before->handovers[i].servers,
                       before->handovers[i].server_count);
        return NULL;
    }

    const struct pool *namesake = layout_pool_named(last, history->pool->config->name);
    if (!namesake) /* a new pool that only its ports reach */
        return NULL;
    const struct handover *earlier = &before->handovers[namesake->index];
    bool continues = namesake->fingerprint == history->pool->fingerprint && !earlier->held_open &&
                     !history->handover->held_open;
    /* The servers that a finished sweep has emptied may have been switched off since. */
    if (!is_running(earlier, now) || (!continues && handover_is_swept(earlier)))
        return NULL;
    for (size_t i = 0; i < earlier->previous_count; i++)
        remember(history, earlier->previous[i]);
    forget(history->handover, earlier->forgotten, earlier->forgotten_count);
    return continues ? earlier : NULL;
}

static void list_servers(const struct history *history)
{
    struct handover *handover = history->handover;
    handover->forgotten_count = MIN(handover->forgotten_count, HANDOVER_FORGOTTEN_MAX);
    for (size_t i = 0; i < handover->previous_count; i++)
        add_holders(history, handover->previous[i], &handover->servers, &handover->server_count);
    for (size_t i = 0; i < handover->forgotten_count; i++)
        add_server(&handover->servers, &handover->server_count, handover->forgotten[i]);
}

/* `pool` may be NULL. */
static bool has_member(const struct pool *pool, const struct server *server)
{
    for (size_t i = 0; pool && i < pool->member_count; i++)
        if (server_is_same(pool->members[i].server, server))
            return true;
    return false;
}

/* And not only the server of a pool from which a prefix has come. */
static bool was_own_member(const struct history *history, const struct server *server)
{
    const struct handover *handover = history->handover;
    for (size_t i = 0; i < handover->previous_count; i++)
        if (has_member(layout_pool_named(handover->previous[i], history->pool->config->name),
                       server))
            return true;
    return false;
}

/*
 * Whether another pool has a previous owner, so that its items there would pass for this one's.
 * A file that moves a server so is refused (plan/transfers.h). But `discover` may do it, or the two
 * may have shared the server before one had a port.
 */
static bool loses_previous_owner(const struct history *history, const struct layout *last)
{
    const struct layout *layout = history->layout;
    const char *name = history->pool->config->name;
    for (const struct pool *taker = layout->pools; taker < layout->pools + layout->pool_count;
         taker++) {
        const char *taker_name = taker->config->name;
        if (!config_has_port(layout->config, name) && !config_has_port(layout->config, taker_name))
            continue;
        for (size_t i = 0; i < history->handover->server_count; i++) {
            const struct server *server = history->handover->servers[i];
            if (has_member(taker, server) && !has_member(history->pool, server) &&
                (was_own_member(history, server) ||
                 (taker->config->discover &&
                  !has_member(layout_pool_named(last, taker_name), server)))) {
                log_warning("pool %s: no more hand-over, since pool %s now has server %s: the keys "
                            "that have yet to move will miss",
                            name, taker_name, server->address.text);
                return true;
            }
        }
    }
    return false;
}

/* A hand-over may have started before the machine did. Its start has then wrapped round. */
static uint64_t after_start(const struct handover *handover, uint64_t duration)
{
    return (uint64_t)MAX((int64_t)(handover->started + duration), 0);
}

static void init_alone(struct handover *handover, const struct pool *pool,
                       const struct layout *layout, struct routing before, struct layout *peer,
                       uint64_t now)
{
    *handover = (struct handover){0};
    uint64_t duration = pool->config->handover;
    if (duration == 0)
        return;

    struct history history = {.handover = handover, .pool = pool, .layout = layout};
    if (peer)
        remember(&history, peer);
    handover->held_open = handover->previous_count > 0;
    const struct handover *continued = before.layout ? inherit(&history, &before, now) : NULL;
    list_servers(&history);

    handover->started = continued ? continued->started : now;
    handover->moves_until = handover->held_open ? UINT64_MAX : after_start(handover, duration);
    handover->deletes_until =
        handover->held_open ? UINT64_MAX : after_start(handover, 2 * duration);
    if (handover->server_count == 0 || now >= handover->deletes_until ||
        (before.layout && loses_previous_owner(&history, before.layout))) {
        handover_destroy(handover);
        return;
    }
    handover->progress = continued ? continued->progress : xcalloc(1, sizeof *handover->progress);
    handover->progress->references++;
}

static const struct handover *predecessor(const struct pool *pool, struct routing before)
{
    const struct pool *namesake =
        before.layout ? layout_pool_named(before.layout, pool->config->name) : NULL;
    return namesake ? &before.handovers[namesake->index] : NULL;
}

static const struct handover *same_change(const struct pool *pool, struct routing before,
                                          uint64_t change)
{
    const struct handover *earlier = predecessor(pool, before);
    return earlier && earlier->progress && earlier->progress->change == change ? earlier : NULL;
}

static void init_shared(struct handover *handover, const struct pool *pool,
                        const struct layout *layout, struct routing before,
                        const struct shared_history *shared, uint64_t now)
{
    *handover = (struct handover){.held_open = shared->held_open, .deletes_until = UINT64_MAX};
    struct history history = {
        .handover = handover, .pool = pool, .layout = layout, .keeps_all = true};
    for (size_t i = 0; i < shared->other_count; i++)
        remember(&history, shared->others[i]);
    list_servers(&history);
    if (handover->server_count == 0) {
        handover_destroy(handover);
        return;
    }

    const struct handover *continued = same_change(pool, before, shared->change);
    handover->started = continued && !continued->held_open ? continued->started : now - shared->age;
    if (shared->held_open)
        handover->moves_until = UINT64_MAX;
    else if (shared->moves)
        handover->moves_until = after_start(handover, pool->config->handover);
    handover->progress = continued ? continued->progress : xcalloc(1, sizeof *handover->progress);
    if (!continued)
        handover->progress->change = shared->change;
    handover->progress->references++;
}

static void keep_outcome(struct handover *handover, const struct pool *pool,
                         const struct layout *layout, struct routing before)
{
    const struct handover *earlier = predecessor(pool, before);
    if (handover->progress || !earlier || !(earlier->progress || earlier->ended))
        return;
    handover->ended = earlier->progress ? earlier->progress : earlier->ended;
    handover->ended->references++;
    handover->ended_lately =
        earlier->progress || (earlier->ended_lately && before.layout->config == layout->config);
    if (earlier->progress)
        handover->ended->ended_at = time(NULL);
}

void handover_init(struct handover *handover, const struct pool *pool, const struct layout *layout,
                   struct routing before, struct layout *peer, uint64_t now)
{
    init_alone(handover, pool, layout, before, peer, now);
    keep_outcome(handover, pool, layout, before);
}

void handover_init_shared(struct handover *handover, const struct pool *pool,
                          const struct layout *layout, struct routing before,
                          const struct shared_history *shared, uint64_t now)
{
    init_shared(handover, pool, layout, before, shared, now);
    keep_outcome(handover, pool, layout, before);
}

/* The clock and the sweep race to the end, and a reload can set either back. */
double handover_fraction(const struct handover *handover, uint64_t now)
{
    struct handover_progress *progress = handover->progress;
    double by_clock = handover_needs_servers(handover, now)
                          ? (double)(now - handover->started) /
                                (double)(handover->moves_until - handover->started)
                          : 1;
    double by_sweep = (double)progress->servers_swept / MAX(progress->servers_to_sweep, 1);
    progress->furthest = MIN(MAX(progress->furthest, MAX(by_clock, by_sweep)), 1);
    return progress->furthest;
}

bool handover_has_server(const struct handover *handover, const struct server *server)
{
    for (size_t i = 0; i < handover->server_count; i++)
        if (handover->servers[i] == server)
            return true;
    return false;
}

size_t handover_previous_owners(const struct handover *handover, size_t first, size_t end,
                                uint32_t space, const char *key, size_t length,
                                const struct member *owners[HANDOVER_OWNERS_MAX])
{
    size_t count = 0;
    for (size_t i = first; i < MIN(end, handover->previous_count); i++) {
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
    free(handover->forgotten);
    free(handover->servers);
    *handover = (struct handover){0};
}
