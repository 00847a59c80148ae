#include "cluster/snapshot.h"

#include <stdlib.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "cluster/accesses.h"
#include "cluster/mirror.h"
#include "cluster/mirror_counts.h"

/* Takes over a reference to `server`. */
static void hold(struct snapshot *snapshot, struct server *server)
{
    snapshot->servers =
        xreallocarray(snapshot->servers, snapshot->server_count + 1, sizeof(struct server *));
    snapshot->servers[snapshot->server_count++] = server;
}

static void hold_members(struct snapshot *snapshot, const struct layout *layout)
{
    for (size_t i = 0; i < layout->pool_count; i++) {
        for (size_t j = 0; j < layout->pools[i].member_count; j++) {
            struct member *member = &layout->pools[i].members[j];
            struct server *server = server_acquire(&member->address);
            /* Workers may be reading a layout that is bound already. */
            if (member->server != server) {
                member->server = server;
                member->ledger_id = server->ledger->id;
            }
            hold(snapshot, server);
        }
    }
}

static int by_id(const void *left, const void *right)
{
    uint32_t a = (*(struct server *const *)left)->id;
    uint32_t b = (*(struct server *const *)right)->id;
    return (a > b) - (a < b);
}

static void sort_servers(struct snapshot *snapshot)
{
    if (snapshot->server_count == 0)
        return;
    qsort(snapshot->servers, snapshot->server_count, sizeof(struct server *), by_id);
    size_t kept = 1;
    for (size_t i = 1; i < snapshot->server_count; i++) {
        if (snapshot->servers[i] == snapshot->servers[kept - 1])
            server_release(snapshot->servers[i]);
        else
            snapshot->servers[kept++] = snapshot->servers[i];
    }
    snapshot->server_count = kept;
}

static size_t index_of(const struct snapshot *snapshot, uint32_t id)
{
    if (snapshot->server_count == 0)
        return SIZE_MAX;
    struct server *wanted = &(struct server){.id = id};
    struct server **found =
        bsearch(&wanted, snapshot->servers, snapshot->server_count, sizeof(struct server *), by_id);
    return found ? (size_t)(found - snapshot->servers) : SIZE_MAX;
}

static bool is_used_by(const struct snapshot *snapshot, const struct server *server, bool mirrors)
{
    const struct layout *layout = snapshot->layout;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        if ((pool->mirror_of != NULL) == mirrors && snapshot_pool_uses(snapshot, pool, server))
            return true;
    return false;
}

/* Whether clients have come to use a server of the mirror, or have ceased to. */
static bool changes_hands(const struct snapshot *snapshot, const struct pool *mirror,
                          const struct snapshot *before)
{
    for (size_t i = 0; i < mirror->member_count; i++)
        if (is_used_by(snapshot, mirror->members[i].server, false) !=
            is_used_by(before, mirror->members[i].server, false))
            return true;
    return false;
}

/* NULL unless requests of `pool` reach the servers just as they did in its namesake. */
static const struct pool *unchanged_namesake(const struct snapshot *snapshot,
                                             const struct pool *pool, const struct snapshot *before)
{
    if (!pool_placed_alike(pool, snapshot->layout, before->layout))
        return NULL;
    const struct pool *namesake = layout_pool_named(before->layout, pool->config->name);
    bool unchanged =
        snapshot->handovers[pool->index].progress == before->handovers[namesake->index].progress &&
        !pool->config->failover == !namesake->config->failover &&
        pool->mirroring.fingerprint == namesake->mirroring.fingerprint &&
        !(pool->mirror_of && changes_hands(snapshot, pool, before));
    return unchanged ? namesake : NULL;
}

static void find_reroutings(struct snapshot *snapshot, const struct snapshot *before)
{
    const struct layout *layout = snapshot->layout;
    snapshot->rerouted_at = xcalloc(layout->pool_count, sizeof *snapshot->rerouted_at);
    for (size_t i = 0; before && i < layout->pool_count; i++) {
        const struct pool *namesake = unchanged_namesake(snapshot, &layout->pools[i], before);
        snapshot->rerouted_at[i] =
            namesake ? before->rerouted_at[namesake->index] : snapshot->generation;
    }
}

static struct regained *regained_of(const struct snapshot *snapshot, const struct server *server)
{
    size_t index = index_of(snapshot, server->id);
    return index == SIZE_MAX ? NULL : &snapshot->regained[index];
}

/* Finds it under an alias too. */
static const struct regained *earlier_regained(const struct snapshot *before,
                                               const struct server *server)
{
    size_t own = index_of(before, server->id);
    if (own != SIZE_MAX)
        return &before->regained[own];
    for (size_t i = 0; i < before->server_count; i++)
        if (before->regained[i].ledger == server->ledger)
            return &before->regained[i];
    return NULL;
}

/* `gainers` has a flag for each server of the snapshot. */
static void find_gainers(const struct snapshot *snapshot, const struct era *ended,
                         const struct layout *layout, bool *gainers)
{
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        bool *gains = xcalloc(pool->member_count, sizeof *gains);
        era_find_gains(ended, layout, pool, gains);
        for (size_t i = 0; i < pool->member_count; i++)
            gainers[index_of(snapshot, pool->members[i].server->id)] |= gains[i];
        free(gains);
    }
}

static void note_parts_in(const struct snapshot *snapshot, const struct pool *pool, bool rerouted)
{
    for (size_t i = 0; i < pool->member_count; i++) {
        struct regained *regained = regained_of(snapshot, pool->members[i].server);
        regained->rerouted |= rerouted;
        regained->may_stand_in |= pool->config->failover > 0;
    }
}

static void note_former_parts(const struct snapshot *snapshot, const struct snapshot *before)
{
    const struct layout *layout = before->layout;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        const struct pool *namesake = layout_pool_named(snapshot->layout, pool->config->name);
        bool rerouted = !namesake || snapshot->rerouted_at[namesake->index] == snapshot->generation;
        for (size_t i = 0; i < pool->member_count; i++) {
            struct regained *regained = regained_of(snapshot, pool->members[i].server);
            if (regained) {
                regained->rerouted |= rerouted;
                regained->stood_in |= pool->config->failover > 0;
            }
        }
    }
}

static void log_promotion(const struct pool *pool, enum mirror_turn turn,
                          const struct snapshot *before)
{
    const struct pool *former = layout_pool_in_space(before->layout, pool->space);
    if (turn == MIRROR_GAINS && former->mirroring.kept_share > 0)
        log_info("pool %s is a mirror no longer: it keeps its items, but for those whose writes "
                 "it has missed",
                 pool->config->name);
    else
        log_warning("pool %s is a mirror no longer, and may miss writes that went to pool %s: "
                    "all that it holds now counts as absent",
                    pool->config->name, former->mirror_of->config->name);
}

/* What the server has to hide for the sake of a pool that is a mirror, or was one. */
static enum mirror_turn turn_of_server(const struct snapshot *snapshot,
                                       const struct snapshot *before, const struct pool *pool,
                                       enum mirror_turn turn, struct server *server)
{
    if (snapshot->shared) {
        /* The group's own marks follow its placement, of which `listen` lines are no part. */
        if (!pool->mirror_of && config_has_port(snapshot->layout->config, pool->config->name))
            ledger_lose_track(server->ledger);
        return MIRROR_AS_BEFORE;
    }
    if (!pool->mirror_of)
        return turn;
    if (is_used_by(snapshot, server, false) && (!before || is_used_by(before, server, false)))
        return MIN(turn, MIRROR_GAINS);
    /* A mirror adopts nothing: its items must be the source's. */
    return server->ledger->in_service ? turn : MIRROR_AFRESH;
}

/* `turns` has one for each server of the snapshot. */
static void find_mirror_turns(const struct snapshot *snapshot, const struct snapshot *before,
                              enum mirror_turn *turns)
{
    const struct layout *layout = snapshot->layout;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count;
         pool++) {
        enum mirror_turn turn = mirror_turn(pool, layout, before ? before->layout : NULL);
        if (!pool->mirror_of && turn == MIRROR_AS_BEFORE)
            continue;
        if (before && !pool->mirror_of)
            log_promotion(pool, turn, before);
        for (size_t i = 0; i < snapshot->server_count; i++) {
            struct server *server = snapshot->servers[i];
            if (!snapshot_pool_uses(snapshot, pool, server))
                continue;
            enum mirror_turn own = turn_of_server(snapshot, before, pool, turn, server);
            turns[i] = MAX(turns[i], own);
            if (own == MIRROR_AFRESH && pool->mirror_of && pool->mirror_of->member_count > 0)
                ledger_pass_on_delayed_flush(pool->mirror_of->members[0].server->ledger,
                                             server->ledger);
        }
    }
}

/* A server that has never been in use is trusted, so that a warm fleet can be adopted. */
static void mark_regained_keys(struct snapshot *snapshot, const struct snapshot *before,
                               const struct layout *peer)
{
    snapshot->regained = xcalloc(snapshot->server_count, sizeof *snapshot->regained);
    bool *gainers = xcalloc(snapshot->server_count, sizeof *gainers);
    struct era *ended =
        before && !snapshot->shared ? era_new(before->layout, before->handovers) : NULL;
    if (ended)
        find_gainers(snapshot, ended, snapshot->layout, gainers);
    if (ended && peer)
        find_gainers(snapshot, ended, peer, gainers);
    enum mirror_turn *turns = xcalloc(snapshot->server_count, sizeof *turns);
    find_mirror_turns(snapshot, before, turns);

    for (size_t i = 0; i < snapshot->server_count; i++) {
        struct ledger *ledger = snapshot->servers[i]->ledger;
        const struct regained *earlier =
            before ? earlier_regained(before, snapshot->servers[i]) : NULL;
        /* Marks in a ledger that the server has left are void: the new one has a blanket. */
        if (earlier && earlier->ledger != ledger)
            earlier = NULL;
        if (turns[i] == MIRROR_AFRESH) {
            regained_init_afresh(&snapshot->regained[i], ledger);
            continue;
        }
        bool regains = ledger->in_service && (gainers[i] || turns[i] == MIRROR_GAINS || !earlier);
        regained_init(&snapshot->regained[i], ledger, earlier, regains ? ended : NULL);
    }
    for (size_t i = 0; i < snapshot->server_count; i++)
        snapshot->regained[i].ledger->in_service = true;
    era_release(ended);
    free(gainers);
    free(turns);

    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        note_parts_in(snapshot, &snapshot->layout->pools[i],
                      !before || snapshot->rerouted_at[i] == snapshot->generation);
    if (before)
        note_former_parts(snapshot, before);
}

/*
 * Or a job from before a reload and one from after it would hold different locks for one key. But a
 * mirror always has locks of its own, so that no client waits for it.
 */
static void keep_lock_spaces(struct layout *layout, const struct layout *before)
{
    for (struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++) {
        const struct pool *namesake = layout_pool_named(before, pool->config->name);
        if (namesake && !pool->mirror_of && pool->lock_space != namesake->lock_space)
            pool->lock_space = namesake->lock_space;
    }
}

static void bind_mirror_counts(struct layout *layout)
{
    for (struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        if (pool->mirror_of && !pool->mirroring.counts)
            pool->mirroring.counts = mirror_counts_of(pool->mirror_of->space, pool->space);
}

static struct snapshot *snapshot_new(const struct snapshot *before, struct layout *layout)
{
    struct snapshot *snapshot = xcalloc(1, sizeof *snapshot);
    snapshot->generation = before ? before->generation + 1 : 1;
    snapshot->layout = layout_retain(layout);
    snapshot->handovers = xcalloc(layout->pool_count, sizeof *snapshot->handovers);
    hold_members(snapshot, layout);
    bind_mirror_counts(layout);
    if (before)
        keep_lock_spaces(layout, before->layout);
    for (size_t i = 0; i < layout->pool_count; i++) {
        const struct pool_config *config = layout->pools[i].config;
        snapshot->longest_timeout = MAX(snapshot->longest_timeout, config->timeout);
        snapshot->longest_deadline = MAX(snapshot->longest_deadline, config->deadline);
    }
    return snapshot;
}

static struct routing routing_of(const struct snapshot *snapshot)
{
    return snapshot ? (struct routing){snapshot->layout, snapshot->handovers} : (struct routing){0};
}

/* Once its hand-overs are known. */
static void complete(struct snapshot *snapshot, struct snapshot *before, const struct layout *peer)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        for (size_t j = 0; j < snapshot->handovers[i].server_count; j++)
            hold(snapshot, server_retain(snapshot->handovers[i].servers[j]));
    sort_servers(snapshot);
    accesses_assign(routing_of(snapshot), peer);
    find_reroutings(snapshot, before);
    mark_regained_keys(snapshot, before, peer);
    if (before)
        before->successor = snapshot;
}

struct snapshot *snapshot_create(struct snapshot *before, struct layout *layout,
                                 struct layout *peer, uint64_t now)
{
    struct snapshot *snapshot = snapshot_new(before, layout);
    if (peer)
        hold_members(snapshot, peer);
    for (size_t i = 0; i < layout->pool_count; i++)
        handover_init(&snapshot->handovers[i], &layout->pools[i], layout, routing_of(before), peer,
                      now);
    complete(snapshot, before, peer);
    return snapshot;
}

struct snapshot *snapshot_create_shared(struct snapshot *before,
                                        const struct shared_routing *shared, uint64_t now)
{
    struct layout *layout = shared->layout;
    struct snapshot *snapshot = snapshot_new(before, layout);
    snapshot->shared = true;
    snapshot->is_switching = shared->history.held_open;
    snapshot->leaves_sweep = !shared->sweeps;
    for (size_t i = 0; i < shared->history.other_count; i++)
        hold_members(snapshot, shared->history.others[i]);
    for (size_t i = 0; i < layout->pool_count; i++)
        handover_init_shared(&snapshot->handovers[i], &layout->pools[i], layout, routing_of(before),
                             &shared->history, now);
    complete(snapshot, before, NULL);
    for (size_t i = 0; i < shared->history.other_count; i++)
        accesses_complete(shared->history.others[i]);
    for (size_t i = 0; i < snapshot->server_count; i++)
        for (size_t j = 0; j < shared->mark_count; j++)
            if (shared->marks[j].ledger == snapshot->regained[i].ledger)
                regained_add_shared(&snapshot->regained[i], shared->marks[j].watermark,
                                    shared->marks[j].era);
    return snapshot;
}

void snapshot_free(struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        handover_destroy(&snapshot->handovers[i]);
    for (size_t i = 0; i < snapshot->server_count; i++) {
        regained_destroy(&snapshot->regained[i]);
        server_release(snapshot->servers[i]);
    }
    layout_release(snapshot->layout);
    free(snapshot->handovers);
    free(snapshot->rerouted_at);
    free(snapshot->regained);
    free(snapshot->servers);
    free(snapshot);
}

void snapshot_begin(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->server_count; i++)
        regained_begin(&snapshot->regained[i]);
}

uint64_t snapshot_expiry(const struct snapshot *snapshot)
{
    uint64_t expiry = UINT64_MAX;
    for (size_t i = 0; i < snapshot->layout->pool_count; i++)
        if (snapshot->handovers[i].progress)
            expiry = MIN(expiry, snapshot->handovers[i].deletes_until);
    return expiry;
}

struct server *snapshot_server(const struct snapshot *snapshot, uint32_t id)
{
    size_t index = index_of(snapshot, id);
    return index == SIZE_MAX ? NULL : snapshot->servers[index];
}

bool snapshot_is_member(const struct snapshot *snapshot, const struct server *server)
{
    const struct layout *layout = snapshot->layout;
    for (size_t i = 0; i < layout->pool_count; i++)
        if (pool_has_server(&layout->pools[i], server))
            return true;
    return false;
}

bool snapshot_gives_keys_to(const struct snapshot *snapshot, const struct server *server)
{
    const struct layout *layout = snapshot->layout;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        for (size_t i = 0; i < pool->member_count; i++)
            if (pool->members[i].weight > 0 && server_is_same(pool->members[i].server, server))
                return true;
    return false;
}

bool snapshot_needs_server(const struct snapshot *snapshot, const struct server *server,
                           uint64_t now)
{
    const struct handover *end = snapshot->handovers + snapshot->layout->pool_count;
    for (const struct handover *handover = snapshot->handovers; handover < end; handover++)
        if (handover_needs_servers(handover, now) && handover_has_server(handover, server))
            return true;
    return snapshot_gives_keys_to(snapshot, server);
}

bool snapshot_pool_uses(const struct snapshot *snapshot, const struct pool *pool,
                        const struct server *server)
{
    return pool_has_server(pool, server) ||
           handover_has_server(&snapshot->handovers[pool->index], server);
}

bool snapshot_clients_use(const struct snapshot *snapshot, const struct server *server)
{
    return is_used_by(snapshot, server, false);
}

bool snapshot_only_mirrors_to(const struct snapshot *snapshot, const struct server *server)
{
    return is_used_by(snapshot, server, true) && !is_used_by(snapshot, server, false);
}

bool pool_has_server(const struct pool *pool, const struct server *server)
{
    for (size_t i = 0; i < pool->member_count; i++)
        if (server_is_same(pool->members[i].server, server))
            return true;
    return false;
}
