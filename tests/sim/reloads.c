#include "reloads.h"

#include <assert.h>
#include <string.h>

#include "actors.h"
#include "base/alloc.h"
#include "faults.h"
#include "globals.h"
#include "history.h"
#include "members.h"
#include "proxy.h"
#include "random.h"
#include "setup.h"
#include "trace.h"

/* What the file held before each edit. */
static WORLD struct placement_setup *earlier[UPHEAVALS_MAX];
static WORLD size_t edit_count;

static void add_server(struct pool_setup *pool)
{
    if (pool->members != pool->candidates)
        pool->members |= 1U << pick_server(pool->candidates & ~pool->members);
}

static void remove_server(struct pool_setup *pool)
{
    if (__builtin_popcount(pool->members) > 1)
        pool->members &= ~(1U << pick_server(pool->members));
}

static void replace_server(struct pool_setup *pool)
{
    unsigned leaving = 1U << pick_server(pool->members);
    add_server(pool);
    if (pool->members != leaving)
        pool->members &= ~leaving;
}

static void reweight(struct pool_setup *pool)
{
    unsigned server = pick_server(pool->members);
    pool->weights[server] = (unsigned)random_between(1, 3);
}

static void toggle_second_pool(struct pool_setup *pool)
{
    (void)pool;
    /* A group waits for good on a member whose file lacks a pool. */
    if (!setup_is_group())
        setup.placement.pools[1].exists = !setup.placement.pools[1].exists;
}

static void (*const edits[])(struct pool_setup *pool) = {
    add_server,
    add_server,
    add_server,
    remove_server,
    remove_server,
    replace_server,
    reweight,
    setup_pick_replicas,
    setup_pick_distribution,
    setup_pick_handover,
    toggle_second_pool,
};

static unsigned number_of(const struct member *member)
{
    return (unsigned)(member->name[1] - '0');
}

static unsigned homes_of(const struct layout *layout, const char *key)
{
    const struct pool *pool = layout_pool_for_key(layout, key, strlen(key));
    const struct member *replicas[REPLICAS_MAX];
    unsigned homes = 0;
    for (size_t i = pool_replicas(pool, pool_position(pool, key, strlen(key)), replicas); i-- > 0;)
        homes |= 1U << number_of(replicas[i]);
    return homes;
}

static unsigned servers_in(const struct layout *layout)
{
    unsigned servers = 0;
    for (const struct pool *pool = layout->pools; pool < layout->pools + layout->pool_count; pool++)
        for (size_t i = 0; i < pool->member_count; i++)
            servers |= 1U << number_of(&pool->members[i]);
    return servers;
}

/* Returns a bit for each key whose homes have changed. */
static unsigned locate_keys(const struct layout *layout)
{
    /* A group has used the new servers since it began to learn them. */
    size_t changes = history.change_count;
    fault_note_servers(servers_in(layout), !setup_is_group() ? now()
                                           : changes         ? history.changes[changes - 1].at
                                                             : RUN_START);
    unsigned moved = 0;
    for (struct key *key = history.keys; key < history.keys + setup.key_count; key++) {
        unsigned homes = homes_of(layout, key->name);
        if (homes != key->homes) {
            moved |= key->bit;
            trace_traffic("%s belongs on the servers %#x", key->name, homes);
        }
        key->homes = homes;
        key->holders |= homes;
    }
    return moved;
}

/* The group takes its own time, and may pass over a file or take it with another's settings. */
static void note_switch(const struct layout *layout)
{
    bool is_first = history.keys[0].homes == 0;
    unsigned moved = locate_keys(layout);
    if (is_first)
        return;
    actors_favour(moved);
    assert(history.change_count < UPHEAVALS_MAX);
    struct change *change = &history.changes[history.change_count++];
    *change = (struct change){.at = now(), .until = NEVER, .moved = moved};
    for (size_t i = 0; i < setup.key_count; i++) {
        const char *key = history.keys[i].name;
        const struct pool_config *pool = layout_pool_for_key(layout, key, strlen(key))->config;
        change->handover[i] = pool->handover;
        /* A sweep that loses its leader may not be finished in time. */
        change->sweep[i] = pool->sweep && !setup.has_crashes && !setup_has(HAZARDS_OF_ETCD);
        change->cuts_handovers_short |=
            change > history.changes && change->handover[i] != change[-1].handover[i];
    }
}

void reloads_start(void)
{
    if (setup_is_group()) {
        members_start(note_switch);
    } else {
        proxy_start();
        locate_keys(proxy_layout());
    }
}

static void apply(struct placement_setup before)
{
    assert(edit_count < UPHEAVALS_MAX);
    earlier[edit_count] = arena_take(sizeof before);
    *earlier[edit_count++] = before;
    if (setup_is_group()) {
        members_reload();
        return;
    }
    proxy_reload();
    if (setup.placement.uses_name != before.uses_name)
        fault_note_renaming();

    const struct pool_setup *pools = setup.placement.pools;
    struct change *change = &history.changes[history.change_count++];
    change->at = change->until = now();
    change->moved = locate_keys(proxy_layout());
    for (size_t i = 0; i < POOL_COUNT; i++)
        change->cuts_handovers_short |= pools[i].exists != before.pools[i].exists ||
                                        pools[i].handover != before.pools[i].handover;
    for (size_t i = 0; i < setup.key_count; i++) {
        const struct pool_setup *pool = &pools[pools[1].exists && history.keys[i].name[0] == 'b'];
        change->handover[i] = pool->handover;
        change->sweep[i] = pool_setup_sweeps(pool);
    }
}

void reload_with_change(void)
{
    struct placement_setup before = setup.placement;
    struct pool_setup *pools = setup.placement.pools;
    if (edit_count > 0 && one_in(4))
        setup.placement = *earlier[random_below(edit_count)];
    else if (setup.has_name && one_in(4))
        setup.placement.uses_name = !setup.placement.uses_name;
    else
        edits[random_below(ARRAY_LENGTH(edits))](&pools[pools[1].exists && one_in(3)]);
    apply(before);
}

void reload_with_rivals(void)
{
    struct placement_setup before = setup.placement;
    reload_with_change();
    setup.placement = before;
    reload_with_change();
}

void reload_with_novelty(void)
{
    struct placement_setup before = setup.placement;
    setup.placement.pools[0].distribution = "ring";
    setup.placement.pools[0].vnodes = VNODES_UNUSED;
    apply(before);
}

void reload_previous(void)
{
    struct placement_setup before = setup.placement;
    setup.placement = *earlier[edit_count - 1];
    apply(before);
}
