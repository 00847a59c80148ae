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
    pool->vnodes = (unsigned)random_between(2, 12);
}

void setup_pick_replicas(struct pool_setup *pool)
{
    pool->replicas = (unsigned)ONE_OF(1, 1, 1, 2, 2, 3);
    if (!setup_has(HAZARD_REPLICAS))
        pool->replicas = 1;
}

void setup_pick_handover(struct pool_setup *pool)
{
    pool->handover = ONE_OF(0, 0, 20, 300, 2000, 4000) * MILLISECOND;
    pool->sweep = !one_in(3);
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
        pool->nodes |= 1U << pick_server(candidates);
    for (size_t i = 0; i < SERVER_COUNT; i++)
        pool->weights[i] = 1;
    setup_pick_distribution(pool);
    setup_pick_replicas(pool);
    setup_pick_handover(pool);
    pool->failover = ONE_OF(0, 0, 2, 30) * SECOND;
    if (!setup_has(HAZARD_FAILOVER))
        pool->failover = 0;
}

static unsigned pick_hazards(unsigned allowed)
{
    static const struct {
        enum hazard hazard;
        unsigned percent;
        unsigned percent_in_races;
    } odds[] = {
        {HAZARD_CHANGES, 65, 90},  {HAZARD_OUTAGES, 55, 90},      {HAZARD_PARTITIONS, 30, 90},
        {HAZARD_FREEZES, 25, 90},  {HAZARD_STOPS, 20, 10},        {HAZARD_KILLS, 30, 35},
        {HAZARD_NAMES, 25, 0},     {HAZARD_FULL_RECORDS, 20, 25}, {HAZARD_OLD_SERVERS, 8, 0},
        {HAZARD_HOT_CACHE, 12, 0}, {HAZARD_EVICTIONS, 20, 70}};
    /* Races are short, and most take two proxies. */
    unsigned picked =
        one_in(allowed & HAZARD_GROUP ? 8 : 2) ? allowed & ~(unsigned)HAZARD_RACES : allowed;
    for (size_t i = 0; i < ARRAY_LENGTH(odds); i++)
        if (random_below(100) >=
            (picked & HAZARD_RACES ? odds[i].percent_in_races : odds[i].percent))
            picked &= ~(unsigned)odds[i].hazard;
    return picked;
}

/* Little that only takes time, and a time-out that may span several steps. */
static void suit_races(void)
{
    struct pool_setup *pool = setup.placement.pools;
    setup.proxy_count = MIN(setup.proxy_count, one_in(3) ? 3 : 2);
    setup.actor_count = MIN(2 * setup.proxy_count, setup.proxy_count + 2);
    setup.key_count = (unsigned)random_between(3, 6);
    setup.lease = 200 * MILLISECOND;
    setup.timeout = ONE_OF(100, 2000) * MILLISECOND;
    setup.deadline = ONE_OF(2000, 4000) * MILLISECOND;
    setup.max_ttl = 0;
    setup.has_state_dir &= one_in(2);
    while (__builtin_popcount(pool->nodes) < 2)
        pool->nodes |= 1U << pick_server(pool->candidates);
    pool[1].exists = false;
}

void setup_pick(unsigned hazards)
{
    setup.hazards = pick_hazards(hazards);
    setup.proxy_count = setup_has(HAZARD_GROUP) ? (unsigned)ONE_OF(2, 2, 3, 3, PROXIES_MAX) : 1;
    setup.placement.uses_name = setup_has(HAZARD_NAMES);
    setup.has_state_dir = setup_has(HAZARD_STOPS | HAZARD_KILLS) && one_in(3);
    setup.has_stats = one_in(5);
    setup.without_meta = setup_has(HAZARD_OLD_SERVERS) ? random_below(1U << MACHINE_COUNT) : 0;
    setup.actor_count = (unsigned)random_between(setup.proxy_count + 1, ACTORS_MAX);
    setup.key_count = (unsigned)random_between(2, KEYS_MAX);

    setup.workers = (unsigned)random_between(1, setup_is_group() ? 2 : 3);
    setup.timeout = ONE_OF(50, 200, 1000) * MILLISECOND;
    setup.deadline = setup.timeout * ONE_OF(1, 2, 3, 10);
    setup.lease = ONE_OF(100, 200, 200, 400, 1000) * MILLISECOND;
    setup.max_ttl = one_in(6) ? random_between(1, 6) * SECOND : 0;
    setup.hot_cache = setup_has(HAZARD_HOT_CACHE) ? ONE_OF(5, 200) * MILLISECOND : 0;
    setup.record_bytes = setup_has(HAZARD_FULL_RECORDS) ? random_between(1, 400) : 0;
    setup.has_zone = !one_in(3); /* so that proxies read different replicas */
    setup.reports_read_errors = one_in(3);

    struct pool_setup *pools = setup.placement.pools;
    pick_pool(&pools[0], 0x1f);
    pick_pool(&pools[1], one_in(4) ? 0xf8 : 0xe0);
    setup.auto_flush = one_in(3) && !pools_may_share();
    pools[0].nodes |= (unsigned)setup_has(HAZARD_NAMES) << NAMED_SERVER;
    /* Proxies that resolve its name differently do not share that server. */
    if (setup_has(HAZARD_NAMES) && setup_needs_shared_server() &&
        pools[0].nodes == 1U << NAMED_SERVER)
        pools[0].nodes |= 1;

    pools[0].exists = true;
    pools[1].exists = one_in(4);
    if (setup_has(HAZARD_RACES))
        suit_races();
}

static void write_duration(struct bytes *file, const char *name, uint64_t duration)
{
    if (duration)
        bytes_print(file, "%s = %" PRIu64 "ms\n", name, duration / MILLISECOND);
}

static void write_servers(struct bytes *file, const struct pool_setup *pool, bool uses_name)
{
    for (unsigned i = 0; i < SERVER_COUNT; i++) {
        if (!(pool->nodes >> i & 1))
            continue;
        if (uses_name && i == NAMED_SERVER)
            bytes_print(file, "server = " SERVER_NAME " name=s%u", i);
        else
            bytes_print(file, "server = 10.0.0.%u name=s%u", i, i);
        if (pool->weights[i] != 1 && strcmp(pool->distribution, "ketama_unweighted") != 0)
            bytes_print(file, " weight=%u", pool->weights[i]);
        bytes_print(file, setup.has_zone ? " zone=z%u\n" : "\n", i % 2);
    }
}

static void write_pool(struct bytes *file, const struct pool_setup *pool, bool uses_name)
{
    unsigned replicas = MIN(pool->replicas, (unsigned)__builtin_popcount(pool->nodes));
    write_servers(file, pool, uses_name);
    bytes_print(file, "distribution = %s\nvnodes = %u\nreplicas = %u\n", pool->distribution,
                pool->vnodes, replicas);
    write_duration(file, "handover", pool->handover);
    if (!pool->handover)
        bytes_print(file, "handover = off\n");
    write_duration(file, "lease", setup.lease);
    write_duration(file, "failover", replicas > 1 ? 0 : pool->failover);
    write_duration(file, "timeout", setup.timeout);
    write_duration(file, "deadline", setup.deadline);
    write_duration(file, "max_ttl", setup.max_ttl);
    write_duration(file, "hot_cache", setup.hot_cache);
    bytes_print(file, "sweep = %s\n", pool_setup_sweeps(pool) ? "yes" : "no");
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
    if (setup.has_state_dir)
        bytes_print(&file, "state_dir = " STATE_DIR "\n", process);
    bytes_print(&file, "[pool a]\n");
    write_pool(&file, &placement->pools[0], placement->uses_name);
    if (placement->pools[1].exists) {
        bytes_print(&file, "[pool b]\nprefix = b:\n");
        write_pool(&file, &placement->pools[1], placement->uses_name);
    }
    return file;
}
