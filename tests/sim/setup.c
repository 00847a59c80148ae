#include "setup.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "base/alloc.h"
#include "disk.h"
#include "globals.h"
#include "history.h"
#include "random.h"

WORLD struct setup setup;

unsigned pick_server(unsigned servers)
{
    for (unsigned skipped = random_below((unsigned)__builtin_popcount(servers)); skipped; skipped--)
        servers &= servers - 1;
    return (unsigned)__builtin_ctz(servers);
}

void setup_pick_distribution(struct pool_setup *pool)
{
    static const char *const others[] = {"ketama", "ketama_unweighted", "modula"};
    pool->distribution = one_in(4) ? others[random_below(ARRAY_LENGTH(others))] : "ring";
    pool->vnodes = (unsigned)random_between(2, VNODES_UNUSED - 1);
}

void setup_pick_replicas(struct pool_setup *pool)
{
    pool->replicas = (unsigned)ONE_OF(1, 1, 1, 2, 2, 3);
    if (setup.lacks_replicas)
        pool->replicas = 1;
}

void setup_pick_handover(struct pool_setup *pool)
{
    pool->handover = ONE_OF(0, 0, 20, 300, 2000, 4000) * MILLISECOND;
    pool->sweep = one_in(2);
}

static bool pools_may_share(void)
{
    return setup.placement.pools[0].candidates & setup.placement.pools[1].candidates;
}

bool pool_setup_sweeps(const struct pool_setup *pool)
{
    return pool->sweep && pool->handover && !pools_may_share();
}

static void pick_pool(struct pool_setup *pool, unsigned candidates)
{
    pool->candidates = candidates;
    for (uint64_t i = random_between(1, 4); i > 0; i--)
        pool->members |= 1U << pick_server(candidates);
    for (size_t i = 0; i < SERVER_COUNT; i++)
        pool->weights[i] = 1;
    setup_pick_distribution(pool);
    setup_pick_replicas(pool);
    setup_pick_handover(pool);
    pool->failover = ONE_OF(0, 0, 2, 30) * SECOND;
    if (setup_is_group() && !setup_has(HAZARD_FAILOVER))
        pool->failover = 0;
}

/* At least one of the events, if any is allowed. The other hazards are left to the settings. */
static unsigned pick_hazards(unsigned allowed)
{
    static const struct {
        enum hazard hazard;
        unsigned percent;
    } events[] = {{HAZARD_CHANGES, 60}, {HAZARD_OUTAGES, 40},  {HAZARD_PARTITIONS, 30},
                  {HAZARD_ETCD, 25},    {HAZARD_ABSENCES, 10}, {HAZARD_WIPES, 8},
                  {HAZARD_JOINS, 30},   {HAZARD_KILLS, 30}};
    unsigned all = 0;
    unsigned picked = 0;
    do {
        for (size_t i = 0; i < ARRAY_LENGTH(events); i++) {
            all |= events[i].hazard;
            picked |= random_below(100) < events[i].percent ? events[i].hazard & allowed : 0;
        }
    } while (!picked && all & allowed);
    return picked | (allowed & ~all);
}

/* A flush, an overflow and a kill each leave missed writes without their keys. */
static void avoid_unknown_keys(void)
{
    if (one_in(2))
        setup.lacks_replicas = true;
    else
        setup.hazards &= ~(unsigned)(HAZARD_FLUSHES | HAZARD_FULL_RECORDS | HAZARD_KILLS);
}

/* A hot cache sees only the writes of its own proxy. */
static void pick_group(unsigned allowed)
{
    setup.proxy_count = (unsigned)random_between(2, PROXIES_MAX);
    setup.hazards = pick_hazards(allowed);
    if (setup_has(HAZARD_OUTAGES | HAZARD_PARTITIONS) && !setup_has(HAZARD_UNKNOWN_KEYS))
        avoid_unknown_keys();
    setup.has_faults = setup_has(HAZARD_OUTAGES);
    setup.has_changes = setup_has(HAZARD_CHANGES);
    setup.has_crashes = setup_has(HAZARD_JOINS | HAZARD_KILLS);
    setup.has_state_dir = one_in(3);
    setup.has_name = setup.placement.uses_name = false;
    setup.actor_count = (unsigned)random_between(3, ACTORS_MAX);
    setup.workers = (unsigned)ONE_OF(1, 1, 2);
    setup.hot_cache = 0;
    setup.has_zone = !one_in(4); /* so that members read different replicas */
    if (!setup_has(HAZARD_FULL_RECORDS))
        setup.record_bytes = 0;
    if (!setup_has(HAZARD_OLD_SERVERS))
        setup.without_meta = 0;
}

void setup_pick(unsigned hazards)
{
    setup.proxy_count = 1;
    setup.has_faults = !one_in(3);
    setup.has_changes = !one_in(4);
    setup.has_crashes = one_in(3);
    setup.has_state_dir = setup.has_crashes && !one_in(3);
    setup.has_name = setup.placement.uses_name = one_in(4);
    setup.has_stats = one_in(5);
    setup.without_meta = one_in(12) ? random_below(1U << MACHINE_COUNT) : 0;
    setup.actor_count = (unsigned)random_between(2, ACTORS_MAX);
    setup.key_count = (unsigned)random_between(2, KEYS_MAX);

    setup.workers = (unsigned)random_between(1, 3);
    setup.timeout = ONE_OF(50, 200, 1000) * MILLISECOND;
    setup.deadline = setup.timeout * ONE_OF(1, 2, 3, 10);
    setup.max_ttl = one_in(6) ? random_between(1, 6) * SECOND : 0;
    setup.hot_cache = one_in(8) ? ONE_OF(5, 200) * MILLISECOND : 0;
    setup.record_bytes = one_in(4) ? random_between(1, 400) : 0;
    setup.has_zone = one_in(2);
    setup.reports_read_errors = one_in(3);
    if (hazards)
        pick_group(hazards);

    struct pool_setup *pools = setup.placement.pools;
    pick_pool(&pools[0], 0x1f);
    pick_pool(&pools[1], one_in(4) ? 0xf8 : 0xe0);
    setup.auto_flush = one_in(3) && !pools_may_share();
    pools[0].members |= (unsigned)setup.has_name << NAMED_SERVER;
    pools[0].exists = true;
    pools[1].exists = one_in(4);
}

static void write_duration(struct bytes *file, const char *name, uint64_t duration)
{
    if (duration)
        bytes_print(file, "%s = %" PRIu64 "ms\n", name, duration / MILLISECOND);
}

static void write_servers(struct bytes *file, const struct pool_setup *pool)
{
    for (unsigned i = 0; i < SERVER_COUNT; i++) {
        if (!(pool->members >> i & 1))
            continue;
        if (setup.placement.uses_name && i == NAMED_SERVER)
            bytes_print(file, "server = " SERVER_NAME " name=s%u", i);
        else
            bytes_print(file, "server = 10.0.0.%u name=s%u", i, i);
        if (pool->weights[i] != 1 && strcmp(pool->distribution, "ketama_unweighted") != 0)
            bytes_print(file, " weight=%u", pool->weights[i]);
        bytes_print(file, setup.has_zone ? " zone=z%u\n" : "\n", i % 2);
    }
}

static void write_pool(struct bytes *file, const struct pool_setup *pool)
{
    unsigned replicas = MIN(pool->replicas, (unsigned)__builtin_popcount(pool->members));
    write_servers(file, pool);
    bytes_print(file, "distribution = %s\nvnodes = %u\nreplicas = %u\n", pool->distribution,
                pool->vnodes, replicas);
    write_duration(file, "handover", pool->handover);
    write_duration(file, "failover", replicas > 1 ? 0 : pool->failover);
    write_duration(file, "timeout", setup.timeout);
    write_duration(file, "deadline", setup.deadline);
    write_duration(file, "max_ttl", setup.max_ttl);
    write_duration(file, "hot_cache", setup.hot_cache);
    if (pool_setup_sweeps(pool))
        bytes_print(file, "sweep = yes\n");
    if (setup.auto_flush)
        bytes_print(file, "auto_flush = yes\n");
    if (setup.reports_read_errors)
        bytes_print(file, "on_read_error = error\n");
}

struct bytes setup_write_file(const struct placement_setup *placement, unsigned process)
{
    struct bytes file = {0};
    bytes_print(&file, "[proxy]\nthreads = %u\nmemory_limit = 8M\nbusy_poll = off\n",
                setup.workers);
    if (setup.has_zone)
        bytes_print(&file, "zone = z%u\n", (process + 1) % 2);
    if (setup_is_group())
        bytes_print(&file, "etcd = http://etcd.invalid:2379\n");
    if (setup_is_group() && setup.has_state_dir)
        bytes_print(&file, "state_dir = " STATE_DIR "%u\n", process);
    bytes_print(&file, "[pool a]\n");
    write_pool(&file, &placement->pools[0]);
    if (placement->pools[1].exists) {
        bytes_print(&file, "[pool b]\nprefix = b:\n");
        write_pool(&file, &placement->pools[1]);
    }
    return file;
}
