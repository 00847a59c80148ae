/* Races of servers that go out, come back and are refilled. */
#include "actors.h"
#include "aim.h"
#include "faults.h"
#include "promise.h"
#include "proxies.h"
#include "random.h"
#include "reloads.h"
#include "replicas.h"
#include "scene.h"

/* A server goes out and comes back, twice. */
static void play_outages(void)
{
    unsigned server = any_home();
    bool lags = setup.placement.pools[0].replicas > 1 || one_in(2);
    for (unsigned i = 0; i < 2; i++) {
        uint64_t ends = now() + 7 * setup.lease;
        if (!promise_spares(server))
            return;
        fault_partition_from(~0U, server, ends - now());
        if (one_in(3))
            fault_partition_from(1, server, ends - now() + 10 * setup.lease);
        if (lags && one_in(2))
            lag_behind_next_map();
        run_until(ends - 2 * setup.lease);
        read_everywhere();
        write_through(~0U);
        if (setup_has(HAZARD_KILLS) && one_in(2))
            proxies_come_or_go(random_below(setup.proxy_count));
        run_until(ends);
        for (unsigned j = 0; lags && j < 4; j++)
            lag_behind_next_map();
        if (!lags)
            proxies_await_rest();
        read_everywhere();
        write_through(~0U);
    }
}

/* A write fails for want of a lease, while the other proxy has gone over to a stand-in. */
static void play_unseen_stand_in(void)
{
    uint64_t duration = 2 * setup.deadline + 12 * setup.lease;
    fault_shut_out(~0U, any_home(), duration + SPREADING_TIME);
    proxies_freeze(0, 1U << (setup.workers + 1), duration);
    uint64_t wakes = now() + duration;
    write_through(2);
    run_leases(8);
    actors_write_all(2, request_store);
    /* Until then, the first proxy's clients wait for their reads. */
    scheduler_run_for(setup.deadline + setup.lease);
    actors_write_all(1, request_store);
    run_until(wakes + setup.lease);
}

/* A debtor is killed while the server comes back, and has not reached it. */
static void play_lost_debtor(void)
{
    unsigned server = any_home();
    fault_shut_out(2, server, 6 * setup.lease);
    fault_shut_out(1, server, 20 * setup.lease);
    write_through(1);
    run_leases(6);
    for (uint64_t maps = random_between(1, 4); maps > 0; maps--) {
        scene.epoch = history.epoch;
        scheduler_run_until(has_next_map, 6 * setup.lease);
    }
    proxies_come_or_go(0);
    run_leases(6);
}

/* The placement changes and changes back while a server is out. */
static void play_changes_in_outage(void)
{
    bool lags = one_in(2);
    fault_partition_from(~0U, any_home(), 26 * setup.lease);
    run_leases(4);
    write_through(~0U);
    for (unsigned i = 0; i < 2; i++) {
        if (i > 0)
            reload_previous();
        else if (lags && one_in(3))
            reload_with_change();
        else
            reload_with_other_distribution(lags ? 1 : 0);
        await_stage(MAP_LEARNING);
        if (lags) {
            write_through(1U << history.first_proxy);
            lag_behind_next_map();
        }
        await_stage(MAP_DELETING);
        read_everywhere();
        write_through(~0U);
    }
}

static bool all_are_in(void)
{
    return history.outage_count == 0;
}

/* The last to hear that a server is back in still deletes there. */
static void write_late_in_outage(void)
{
    if (!scheduler_run_until(all_are_in, 20 * setup.lease))
        return;
    unsigned laggard = 1 - history.first_proxy;
    proxies_freeze(laggard, 1U << (setup.workers + 1), setup.lease);
    scheduler_run_for(random_between(setup.lease / 4, setup.lease * 3 / 4));
    write_through(1U << laggard);
}

/* A replica comes back empty, or with fewer items, and nobody reads. */
static void play_refill(void)
{
    for (uint64_t i = random_between(1, 2); i > 0; i--) {
        if (one_in(3)) {
            fault_partition_from(~0U, any_home(), 6 * setup.lease);
            write_through(~0U);
            run_until(faults_end());
            if (one_in(2))
                write_late_in_outage();
        } else {
            fault_strike_with(machine_restart, any_home(),
                              random_scale(MILLISECOND, 6 * setup.lease));
        }
        run_until(faults_end());
    }
    run_until(faults_end() + PROBE_TIME);
    proxies_await_rest();
    replicas_check();
}

/* Another replica restarts when the refill has only one server left to list. */
static void play_restart_in_refill(void)
{
    unsigned first = any_home();
    unsigned others = setup.placement.pools[0].nodes & ~(1U << first);
    fault_strike_with(machine_restart, first, MILLISECOND);
    if (catch_command(KIND_LISTING, (unsigned)__builtin_popcount(others) - 1, 2 * SECOND))
        fault_strike_with(machine_restart, pick_server(others & ~(1U << scene.caught.server)),
                          MILLISECOND);
    proxies_await_rest();
    replicas_check();
}

/* A replica comes back empty, and has no room at first. */
static void play_refused_refill(void)
{
    unsigned server = any_home();
    fault_strike_with(machine_restart, server, MILLISECOND);
    if (catch_command(KIND_LISTING, 0, 0))
        fault_strike_with(machine_fill_up, server, 4 * setup.lease);
    run_until(faults_end() + PROBE_TIME);
    proxies_await_rest();
    replicas_check();
}

/* A replica answers late, so that reads leave it and come back. Clients go on as they like. */
static void play_slow_replica(void)
{
    uint64_t duration = random_between(SECOND, 2 * SECOND);
    fault_strike_with(machine_delay_answers, any_home(), duration);
    actors_keep_busy(duration);
    actors_keep_busy(duration + 2 * setup.lease);
    scheduler_run_for(duration / 2);
    write_through(~0U);
    run_until(faults_end() + 2 * setup.lease);
}

const struct script scripts_of_outages[] = {
    {"stand-ins", play_outages, HAZARD_OUTAGES | HAZARD_FREEZES | HAZARD_FAILOVER, 1, 2,
     .timeout = SHORT},
    {"unseen-stand-in", play_unseen_stand_in, HAZARD_OUTAGES | HAZARD_FREEZES | HAZARD_FAILOVER, 1,
     1, .timeout = SHORT, .key_count = 1},
    {"outages", play_outages, HAZARD_OUTAGES | HAZARD_FREEZES | HAZARD_KILLS, 2, 2,
     .timeout = SHORT},
    {"lost-debtor", play_lost_debtor, HAZARD_OUTAGES | HAZARD_KILLS, 2, 2, .timeout = SHORT},
    {"changes-in-outage", play_changes_in_outage, HAZARD_OUTAGES | HAZARD_CHANGES | HAZARD_FAILOVER,
     1, 1, .timeout = SHORT, .has_second_pool = true},
    {"refill", play_refill, HAZARD_OUTAGES, 2, 3, .timeout = SHORT},
    {"restart-in-refill", play_restart_in_refill, HAZARD_OUTAGES, 2, 2, .timeout = SHORT,
     .key_count = 4, .fewest_servers = 3},
    {"refused-refill", play_refused_refill, HAZARD_OUTAGES, 2, 2, .timeout = SHORT},
    {"slow-replica", play_slow_replica, HAZARD_OUTAGES, 2, 3, .timeout = LONG},
    {0},
};
