#include "reloads.h"

#include <assert.h>

#include "base/alloc.h"
#include "faults.h"
#include "globals.h"
#include "history.h"
#include "promise.h"
#include "proxies.h"
#include "random.h"
#include "setup.h"

/* What the file held before each edit. */
static WORLD struct placement_setup *earlier[UPHEAVALS_MAX];
static WORLD size_t edit_count;

static void add_server(struct pool_setup *pool)
{
    if (pool->nodes != pool->candidates)
        pool->nodes |= 1U << pick_server(pool->candidates & ~pool->nodes);
}

static void remove_server(struct pool_setup *pool)
{
    if (__builtin_popcount(pool->nodes) > 1)
        pool->nodes &= ~(1U << pick_server(pool->nodes));
}

static void replace_server(struct pool_setup *pool)
{
    unsigned leaving = 1U << pick_server(pool->nodes);
    add_server(pool);
    if (pool->nodes != leaving)
        pool->nodes &= ~leaving;
}

static void reweight(struct pool_setup *pool)
{
    unsigned server = pick_server(pool->nodes);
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

static void apply(struct placement_setup before)
{
    assert(edit_count < UPHEAVALS_MAX);
    earlier[edit_count] = arena_take(sizeof before);
    *earlier[edit_count++] = before;
    promise_amend_file();
    if (setup.placement.uses_name != before.uses_name)
        fault_note_renaming();
    proxies_reload();
}

void reload_with_change(void)
{
    struct placement_setup before = setup.placement;
    struct pool_setup *pools = setup.placement.pools;
    if (edit_count > 0 && one_in(4))
        setup.placement = *earlier[random_below(edit_count)];
    else if (setup_has(HAZARD_NAMES) && one_in(4))
        setup.placement.uses_name = !setup.placement.uses_name;
    else
        edits[random_below(ARRAY_LENGTH(edits))](&pools[pools[1].exists && one_in(3)]);
    apply(before);
}

void reload_with_other_servers(void)
{
    struct placement_setup before = setup.placement;
    for (uint64_t i = random_between(1, 3); i > 0; i--)
        replace_server(setup.placement.pools);
    setup_pick_distribution(setup.placement.pools);
    apply(before);
}

void reload_with_other_distribution(unsigned pool)
{
    struct placement_setup before = setup.placement;
    setup_pick_distribution(&setup.placement.pools[pool]);
    apply(before);
}

void reload_with_rivals(void)
{
    struct placement_setup before = setup.placement;
    reload_with_change();
    setup.placement = before;
    reload_with_change();
}

bool reload_first(void)
{
    if (edit_count == 0)
        return false;
    struct placement_setup before = setup.placement;
    setup.placement = *earlier[0];
    apply(before);
    return true;
}

bool reload_previous(void)
{
    if (edit_count == 0)
        return false;
    struct placement_setup before = setup.placement;
    setup.placement = *earlier[edit_count - 1];
    apply(before);
    return true;
}
