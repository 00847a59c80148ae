#include "map/refill.h"

#include <stdlib.h>
#include <sys/param.h>
#include <xxhash.h>

#include "backend/link.h"
#include "base/alloc.h"
#include "base/log.h"
#include "map/roll.h"
#include "map/walk.h"

struct refill {
    uint64_t term;    /* in which it began */
    uint64_t purpose; /* see purpose_of() */
    size_t count;
    struct walk walks[];
};

static uint32_t whole_boot(const struct site_refill *refill)
{
    return refill->filled_for ? refill->filled_for : refill->first_boot;
}

static bool lacks_keys(const struct site *site)
{
    return site->refill.is_replica && site->refill.boot &&
           whole_boot(&site->refill) != site->refill.boot;
}

static bool can_be_refilled(const struct site *site)
{
    return lacks_keys(site) && server_has_known_boot(site->server) &&
           site->refill.boot == site->server->boot.id && server_is_up(site->server) &&
           !ledger_withholds(site->server->ledger);
}

static void publish(const struct site *site)
{
    struct server *server = site->server;
    bool is_lacking = lacks_keys(site);
    if (is_lacking && !server->map.lacks_keys)
        log_info("server %s lacks keys, and is to be refilled from the other replicas",
                 server->address.text);
    else if (!is_lacking && server->map.lacks_keys && site->refill.is_replica)
        log_info("server %s is refilled", server->address.text);
    server->map.refilled_percent = is_lacking ? site->follower->roll->notes.refilled_percent : 0;
    server->map.lacks_keys = is_lacking;
}

/* Nothing can be copied to or from an older release. */
static bool is_too_old(const struct server *server)
{
    return link_dialect(server) != DIALECT_META && link_dialect(server) != DIALECT_UNKNOWN;
}

void refill_note_boots(struct follower *follower)
{
    FOR_EACH_SITE (follower) {
        struct site_refill *refill = &site->refill;
        uint32_t boot = site->server->boot.id;
        uint32_t usable = refill->is_replica && !is_too_old(site->server) ? boot : 0;
        if (refill->boot != usable) {
            refill->boot = usable;
            refill->first_boot = usable && refill->first_boot ? refill->first_boot : usable;
            publish(site);
            follower_hurry(follower, 0);
        }
        if (refill->is_replica && follower->map)
            site->server->map.judged_boot = boot;
    }
}

void refill_stop(struct follower *follower)
{
    for (size_t i = 0; follower->refill && i < follower->refill->count; i++)
        walk_stop(&follower->refill->walks[i]);
    free(follower->refill);
    follower->refill = NULL;
}

/* A reload that leaves the servers as they are gives each walk its pool anew. */
static void renew_pools(struct follower *follower)
{
    if (follower->refill && follower->refill->term != follower->part->term)
        refill_stop(follower);
    for (size_t i = 0; follower->refill && i < follower->refill->count; i++) {
        struct walk *walk = &follower->refill->walks[i];
        walk->pool = layout_pool_named(current_view->layout, walk->pool->config->name);
        if (!walk->pool)
            refill_stop(follower);
    }
}

void refill_review(struct follower *follower)
{
    renew_pools(follower);
    FOR_EACH_SITE (follower) {
        site->refill.is_replica = false;
        site->refill.filled_for = 0;
    }
    FOR_EACH_POOL (follower, current_view->layout) {
        for (size_t i = 0; pool_is_replicated(pool) && i < pool->member_count; i++) {
            struct site *site = follower_site(follower, &pool->members[i].address);
            if (site && pool->members[i].weight > 0)
                site->refill.is_replica = true;
        }
    }
    for (size_t i = 0; follower->map && i < follower->map->fill_count; i++) {
        struct site *site = follower_site(follower, &follower->map->fills[i].server);
        if (site)
            site->refill.filled_for = follower->map->fills[i].boot;
    }
    FOR_EACH_SITE (follower)
        publish(site);
}

/* It differs once another server needs a refill, or one has restarted again. 0 if none does. */
static uint64_t purpose_of(const struct follower *follower)
{
    uint64_t purpose = 0;
    FOR_EACH_SITE (follower) {
        uint32_t facts[] = {site->server->id, site->refill.boot, site->refill.filled_for};
        if (can_be_refilled(site))
            purpose = XXH3_64bits_withSeed(facts, sizeof facts, purpose);
    }
    return purpose;
}

bool refill_is_needed(const struct follower *follower)
{
    return purpose_of(follower) != 0;
}

static enum relocation_need need_of(const struct walk *walk, const struct dumped_key *key)
{
    return relocation_need_for_refill(walk->pool, walk->server, key);
}

static bool is_source(const struct follower *follower, const struct pool *pool,
                      const struct member *source)
{
    for (const struct member *member = pool->members; member < pool->members + pool->member_count;
         member++) {
        const struct site *site =
            member->server->map.lacks_keys ? follower_site(follower, &member->address) : NULL;
        if (member != source && source->weight > 0 && site && can_be_refilled(site))
            return true;
    }
    return false;
}

static void start(struct follower *follower, uint64_t purpose)
{
    size_t most = 0;
    FOR_EACH_POOL (follower, current_view->layout)
        most += pool->member_count;
    struct refill *refill = xcalloc(1, sizeof *refill + most * sizeof *refill->walks);
    refill->term = follower->part->term;
    refill->purpose = purpose;
    /* For that long, other proxies' writes may go on deleting at a server that has come back in. */
    uint64_t start_at = clock_now() + 2 * follower->map->lease;
    FOR_EACH_POOL (follower, current_view->layout) {
        for (size_t i = 0; pool_is_replicated(pool) && i < pool->member_count; i++) {
            if (!is_source(follower, pool, &pool->members[i]) ||
                is_too_old(pool->members[i].server))
                continue;
            refill->walks[refill->count] = (struct walk){.pool = pool,
                                                         .server = pool->members[i].server,
                                                         .need = need_of,
                                                         .server_count = 1,
                                                         .resume_at = start_at};
            walk_start(&refill->walks[refill->count++]);
        }
    }
    follower->refill = refill;
}

/* Returns whether every walk is done. */
static bool note_progress(struct follower *follower)
{
    const struct refill *refill = follower->refill;
    double shares = 0;
    bool is_done = true;
    for (const struct walk *walk = refill->walks; walk < refill->walks + refill->count; walk++) {
        shares += walk->share;
        is_done &= walk->is_done && !walk->has_refused_items;
        if (walk->has_refused_items)
            follower_wait_for(follower, false, walk->server->address.text,
                              "has items that the server being refilled refuses: restart that one "
                              "with room for them, and as large an item size (-I)");
        if (walk->refusal[0])
            follower_wait_for(follower, false, walk->server->address.text,
                              "has keys for a refill, but %s", walk->refusal);
    }
    double share = shares / (double)MAX(refill->count, 1);
    follower->roll->notes.refilled_percent = MIN((unsigned)(100 * share), 99);
    return is_done;
}

/* Returns whether the servers that could be refilled have been. */
static bool lead(struct follower *follower)
{
    enum map_stage stage = follower->map->stage;
    bool may_refill = follower->roll->leads && stage != MAP_LEARNING && stage != MAP_SWITCHING;
    uint64_t purpose = may_refill ? purpose_of(follower) : 0;
    if (follower->refill && follower->refill->purpose != purpose)
        refill_stop(follower);
    if (!follower->refill && purpose)
        start(follower, purpose);
    if (!follower->refill && (follower->roll->leads || !follower->roll->has_leader))
        follower->roll->notes.refilled_percent = 0;
    return follower->refill && note_progress(follower);
}

/* What the map is to say of the server, or 0 for nothing. */
static uint32_t fill_wanted(const struct site *site, bool is_refilled)
{
    const struct site_refill *refill = &site->refill;
    const struct outage *outage = map_outage(follower_next(site->follower), &site->server->address);
    if (!refill->is_replica)
        return 0;
    if (outage) /* no boot is even */
        return outage->id << 1 | 2;
    if (is_refilled && can_be_refilled(site))
        return refill->boot;
    return whole_boot(refill);
}

void refill_tend(struct follower *follower)
{
    if (!follower_view_is_current(follower))
        return;
    bool is_refilled = lead(follower);
    bool differs = false;
    FOR_EACH_SITE (follower) {
        differs |= fill_wanted(site, is_refilled) != site->refill.filled_for;
        if (site->refill.filled_for)
            site->refill.first_boot = site->refill.boot;
        publish(site);
    }
    if (!differs)
        return;
    struct map *draft = follower_edit(follower);
    draft->fills = xreallocarray(draft->fills, follower->site_count, sizeof *draft->fills);
    draft->fill_count = 0;
    FOR_EACH_SITE (follower)
        if (fill_wanted(site, is_refilled))
            draft->fills[draft->fill_count++] =
                (struct fill){site->server->address, fill_wanted(site, is_refilled)};
}
