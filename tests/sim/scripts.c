#include "scripts.h"

#include <string.h>

#include "base/alloc.h"
#include "random.h"
#include "scene.h"
#include "trace.h"

/* NULL past the last. */
static const struct script *script_at(size_t index)
{
    const struct script *tables[] = {scripts_of_changes, scripts_of_copies, scripts_of_failures,
                                     scripts_of_outages};
    for (size_t i = 0; i < ARRAY_LENGTH(tables); i++)
        for (const struct script *script = tables[i]; script->name; script++)
            if (index-- == 0)
                return script;
    return NULL;
}

static size_t count_scripts(void)
{
    size_t count = 0;
    while (script_at(count))
        count++;
    return count;
}

void scripts_pick(unsigned hazards)
{
    if (!setup_is_group() || !setup_has(HAZARD_RACES) || one_in(2))
        return;
    const struct script *script = script_at(random_below(count_scripts()));
    if ((script->hazards | HAZARD_REPLICAS) & ~hazards)
        return;
    struct pool_setup *pool = setup.placement.pools;
    setup.script = script;
    setup.hazards = script->hazards | HAZARD_GROUP | HAZARD_RACES | HAZARD_REPLICAS;
    setup.proxy_count = script->is_alone ? 1 : 2;
    setup.actor_count = 4;
    setup.key_count = script->key_count ? script->key_count : (unsigned)random_between(2, 4);
    setup.record_bytes = script->record_bytes;
    setup.lease = script->lease ? script->lease : setup.lease;
    setup.has_state_dir = false;
    setup.timeout = script->timeout ? script->timeout : setup.timeout;
    setup.deadline = 4 * SECOND;
    pool->replicas = (unsigned)random_between(script->fewest_replicas, script->most_replicas);
    pool->failover = setup_has(HAZARD_FAILOVER) ? 30 * SECOND : 0;
    pool->handover = ONE_OF(0, 300, 2000, 2000) * MILLISECOND;
    pool->handover = script->handover ? script->handover : pool->handover;
    pool->sweep = !script->lacks_sweep;
    while (__builtin_popcount(pool->nodes) < script->fewest_servers)
        pool->nodes |= 1U << pick_server(pool->candidates);
    pool[1].nodes = pool[1].candidates &= ~pool->candidates;
    pool[1].exists = script->has_second_pool;
}

const char *scripts_name(void)
{
    return setup.script ? setup.script->name : NULL;
}

bool scripts_have(const char *name)
{
    for (size_t i = 0; script_at(i); i++)
        if (strcmp(script_at(i)->name, name) == 0)
            return true;
    return false;
}

void scripts_play(void)
{
    trace_event("the script %s begins", setup.script->name);
    setup.script->play();
    read_everywhere();
    run_leases(1);
    read_everywhere();
}
