#include "reloads.h"

#include <assert.h>

#include "base/alloc.h"
#include "faults.h"
#include "globals.h"
#include "history.h"
#include "proxy.h"
#include "random.h"
#include "setup.h"
#include "trace.h"

/* What was in force before each of the history's changes. */
static WORLD struct placement_setup *earlier[UPHEAVALS_MAX];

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

/* Returns a bit for each key whose homes have changed. */
static unsigned locate_keys(void)
{
    unsigned moved = 0;
    for (struct key *key = history.keys; key < history.keys + setup.key_count; key++) {
        unsigned homes = proxy_homes_of(key->name);
        if (homes != key->homes) {
            moved |= key->bit;
            trace_traffic("%s belongs on the servers %#x", key->name, homes);
        }
        key->homes = homes;
        key->holders |= homes;
    }
    return moved;
}

void reloads_start(void)
{
    locate_keys();
}

static void apply(struct placement_setup before)
{
    assert(history.change_count < UPHEAVALS_MAX);
    earlier[history.change_count] = arena_take(sizeof before);
    *earlier[history.change_count] = before;
    proxy_reload();
    /* The name and the address need not lead to the same machine. */
    if (setup.placement.uses_name != before.uses_name)
        history_add_fault(1U << NAMED_SERVER, fault_aftermath(), true);

    const struct pool_setup *pools = setup.placement.pools;
    struct change *change = &history.changes[history.change_count++];
    change->at = now();
    change->moved = locate_keys();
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
    if (history.change_count > 0 && one_in(4))
        setup.placement = *earlier[random_below(history.change_count)];
    else if (setup.has_name && one_in(4))
        setup.placement.uses_name = !setup.placement.uses_name;
    else
        edits[random_below(ARRAY_LENGTH(edits))](&pools[pools[1].exists && one_in(3)]);
    apply(before);
}

void reload_previous(void)
{
    struct placement_setup before = setup.placement;
    setup.placement = *earlier[history.change_count - 1];
    apply(before);
}
