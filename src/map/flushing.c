#include "map/flushing.h"

#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "job/flushes.h"

enum { FULL_LIFETIME = RELATIVE_EXPTIME_MAX, SHORTEST_LIFETIME = 24 * 3600 };

/* The flushes of one pool, or of the whole domain. */
struct flush_scope {
    uint32_t space;  /* as in struct delayed_flush */
    bool is_awaited; /* by a client of this proxy */
    uint32_t wanted; /* the id for the latest from those, or 0 if it was not delayed */
    uint64_t wanted_due;
    uint32_t replaced; /* the map's delayed flush before that one */
    uint64_t seen_at;  /* since when the map has had it, or 0 */

    uint32_t id; /* of the map's delayed flush, or 0 */
    uint64_t due;
    uint32_t sent; /* the id of the last one that this proxy has carried out */
    struct flush_run *run;
    struct flush_scope *next;
};

/* One delayed flush on its way to the servers. */
struct flush_run {
    struct flush_scope *scope; /* NULL once that has gone */
    uint32_t id;
    uint32_t space;
    size_t pending;
};

struct branch {
    struct flush_run *run;
    struct server *server;
};

#define FOR_EACH_SCOPE(flushing) \
    for (struct flush_scope *scope = (flushing)->scopes; scope; scope = scope->next)

static struct flush_scope *scope_of(struct flushing *flushing, uint32_t space)
{
    FOR_EACH_SCOPE (flushing)
        if (scope->space == space)
            return scope;
    struct flush_scope *added = xmalloc(sizeof *added);
    *added = (struct flush_scope){.space = space, .next = flushing->scopes};
    return flushing->scopes = added;
}

/* Zeros if there is none. */
static struct delayed_flush flush_in(const struct map *map, const struct flush_scope *scope)
{
    for (size_t i = 0; map && i < map->flush_count; i++)
        if (map->flushes[i].space == scope->space)
            return map->flushes[i];
    return (struct delayed_flush){0};
}

static void want(struct flush_scope *scope, const struct map *map, uint64_t due)
{
    scope->is_awaited = true;
    scope->wanted_due = due;
    scope->wanted = due ? map_random_id() : 0;
    scope->replaced = flush_in(map, scope).id;
    scope->seen_at = 0;
}

/* As in memcached, a flush replaces a delayed one, but only if it covers all the same pools. */
void flushing_note_round(struct flushing *flushing, struct tracker *tracker)
{
    struct lease *lease = &tracker->domain->lease;
    const struct map *map = tracker->map;
    flushing->noted = lease->flushes_noted;
    for (struct flush_note *note = lease_take_flushes(lease), *next; note; note = next) {
        FOR_EACH_SITE (tracker)
            site->evictions = 0;
        tracker->flushes.count =
            clock_now() < tracker->flushes.run_ends ? tracker->flushes.count + 1 : 1;
        tracker->flushes.run_ends = clock_now() + 2 * tracker_lease(tracker);
        for (size_t i = 0; map && i < map->flush_count; i++)
            scope_of(flushing, map->flushes[i].space);
        FOR_EACH_SCOPE (flushing)
            if (note->space == 0)
                want(scope, map, 0);
        want(scope_of(flushing, note->space), map, note->due);
        next = note->next;
        free(note);
    }
}

static void learn_due(struct flush_scope *scope, const struct tracker *tracker,
                      const struct delayed_flush *flush)
{
    uint64_t passed = 0;
    FOR_EACH_SITE (tracker)
        if (site_shows(site, tracker->map) && site->lifetime > 0 && site->lifetime < FULL_LIFETIME)
            passed = MAX(passed, (uint64_t)(FULL_LIFETIME - site->lifetime));
    scope->id = flush->id;
    scope->due = clock_now() + (flush->seconds - MIN(passed, flush->seconds)) * SECOND;
}

uint64_t flushing_due(struct flushing *flushing, struct tracker *tracker)
{
    uint64_t soonest = UINT64_MAX;
    for (size_t i = 0; i < tracker->map->flush_count; i++) {
        const struct delayed_flush *flush = &tracker->map->flushes[i];
        struct flush_scope *scope = scope_of(flushing, flush->space);
        if (flush->id == scope->sent)
            continue;
        if (flush->id != scope->id)
            learn_due(scope, tracker, flush);
        if (scope->due > clock_now())
            tracker_hurry(tracker, scope->due);
        soonest = MIN(soonest, scope->due);
    }
    return soonest;
}

int32_t flushing_lifetime(const struct flushing *flushing, const struct map *map)
{
    if (map->flush_count == 0)
        return 0;
    int64_t passed = INT64_MAX;
    FOR_EACH_SCOPE (flushing) {
        struct delayed_flush flush = flush_in(map, scope);
        /* None once it is due, or a proxy that starts would serve, and then flush again. */
        int64_t left =
            scope->due > clock_now() ? (int64_t)((scope->due - clock_now()) / SECOND) + 1 : 0;
        if (flush.id && flush.id == scope->id)
            passed = MIN(passed, MAX(flush.seconds - left, 0));
    }
    return passed == INT64_MAX ? FULL_LIFETIME
                               : (int32_t)MAX(FULL_LIFETIME - passed, SHORTEST_LIFETIME);
}

static void leave(struct flush_run *run)
{
    if (--run->pending > 0)
        return;
    flushes_end(run->space);
    if (run->scope) {
        run->scope->sent = run->id;
        run->scope->run = NULL;
        leases_wake();
    }
    free(run);
}

static void on_flushed(void *context, const struct own_reply *reply)
{
    struct branch *branch = context;
    if (reply->result == OWN_FAILED)
        ledger_miss_flush(branch->server->ledger);
    leave(branch->run);
    free(branch);
}

static void flush(struct flush_run *run, struct server *server)
{
    struct branch *branch = xmalloc(sizeof *branch);
    *branch = (struct branch){run, server};
    run->pending++;
    own_send(server, VERB_FLUSH_ALL, "", on_flushed, branch);
}

static uint32_t server_hash(const struct node *node)
{
    const char *address = node->server->address.text;
    return (uint32_t)XXH3_64bits(address, strlen(address));
}

/* The pool that a flush is for, although it may have been renamed; or NULL. */
static const struct pool *pool_of(const struct tracker *tracker, struct delayed_flush flush)
{
    const struct pool *renamed = NULL;
    FOR_EACH_POOL (tracker, current_view->layout) {
        if (pool->space == flush.space)
            return pool;
        for (size_t i = 0; flush.space && i < pool->node_count; i++)
            if (server_hash(&pool->nodes[i]) == flush.server)
                renamed = pool;
    }
    return renamed;
}

/* One that no pool has yet is not spared, since the map may be a step ahead of the view. */
static bool serves_only_others(const struct tracker *tracker, const struct pool *flushed,
                               const struct server *server)
{
    bool serves_others = false;
    FOR_EACH_POOL (tracker, current_view->layout)
        serves_others |= snapshot_pool_uses(current_view->snapshot, pool, server);
    return serves_others &&
           !(flushed && snapshot_pool_uses(current_view->snapshot, flushed, server));
}

static void carry_out(struct flush_scope *scope, struct tracker *tracker)
{
    const struct pool *only = pool_of(tracker, flush_in(tracker->map, scope));
    struct flush_run *run = scope->run = xmalloc(sizeof *run);
    *run = (struct flush_run){.scope = scope, .id = scope->id, .pending = 1};
    FOR_EACH_POOL (tracker, current_view->layout)
        if (pool->config->port_only || pool == only)
            run->space = pool->space;
    flushes_begin(current_view, run->space);
    FOR_EACH_SITE (tracker) {
        if (!site->is_in_map || (scope->space && serves_only_others(tracker, only, site->server)))
            continue;
        if (site_fails(site))
            ledger_miss_flush(site->server->ledger);
        else
            flush(run, site->server);
    }
    FOR_EACH_POOL (tracker, current_view->layout)
        if (pool->mirror && (!scope->space || pool == only))
            flushes_reach_mirror(pool->mirror);
    leave(run);
}

static bool map_is_back(const struct tracker *tracker)
{
    FOR_EACH_SITE (tracker)
        if (site->is_voter && site->has_answered && site_shows(site, tracker->map))
            return true;
    FOR_EACH_SITE (tracker)
        if (site->is_voter && site->has_answered && !site_loses_map(site))
            return false;
    return true;
}

/* A rival amendment would undo a delayed flush. It shows within two rounds. */
static bool may_be_beaten(const struct flush_scope *scope, const struct tracker *tracker)
{
    return scope->wanted && tracker->round_began < scope->seen_at + tracker->map->lease / 2;
}

/* The item has one lifetime for all delays, so each is counted anew from now. */
static void post_wanted(struct flushing *flushing, struct flush_scope *posted,
                        struct tracker *tracker)
{
    struct delayed_flush wanted = {.space = posted->space, .id = posted->wanted};
    const struct pool *pool = pool_of(tracker, wanted);
    wanted.server = pool && pool->node_count > 0 ? server_hash(&pool->nodes[0]) : 0;
    struct map *draft = tracker_edit(tracker);
    map_set_flush(draft, wanted);
    posted->id = posted->wanted;
    posted->due = posted->wanted_due;
    posted->seen_at = 0;
    for (size_t i = 0; i < draft->flush_count; i++) {
        uint64_t due = scope_of(flushing, draft->flushes[i].space)->due;
        draft->flushes[i].seconds = (uint32_t)((due - MIN(due, clock_now()) + SECOND / 2) / SECOND);
    }
}

/* Returns whether the map has what this proxy's clients have asked for. */
static bool advance(struct flushing *flushing, struct flush_scope *scope, struct tracker *tracker)
{
    uint32_t id = flush_in(tracker->map, scope).id;
    bool is_due = id && id != scope->sent && clock_now() >= scope->due;
    if (scope->wanted == scope->sent) /* it fell due before its client was answered */
        scope->wanted = 0;
    if (id == scope->wanted && !scope->seen_at)
        scope->seen_at = clock_now();
    /* Another proxy's has come after it. */
    if (scope->wanted && scope->seen_at && id && id != scope->replaced)
        scope->wanted = id;
    if (is_due || scope->run) {
        if (!scope->run)
            carry_out(scope, tracker);
    } else if (scope->is_awaited && id != scope->wanted) {
        post_wanted(flushing, scope, tracker);
    } else if (id && id == scope->sent) {
        map_set_flush(tracker_edit(tracker), (struct delayed_flush){.space = scope->space});
    } else {
        return !may_be_beaten(scope, tracker);
    }
    return false;
}

void flushing_advance(struct flushing *flushing, struct tracker *tracker)
{
    bool is_posted = true;
    FOR_EACH_SCOPE (flushing)
        is_posted &= advance(flushing, scope, tracker);
    if (!is_posted || tracker->draft || !map_is_back(tracker))
        return;
    tracker->domain->lease.flushes_posted = flushing->noted;
    FOR_EACH_SCOPE (flushing)
        scope->is_awaited = false;
}

void flushing_stop(struct flushing *flushing)
{
    for (struct flush_scope *scope; (scope = flushing->scopes); free(scope)) {
        flushing->scopes = scope->next;
        if (scope->run)
            scope->run->scope = NULL;
    }
}
