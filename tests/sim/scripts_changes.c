/* Races of a change of placement, its claims and its cleanings. */
#include "actors.h"
#include "aim.h"
#include "faults.h"
#include "proxies.h"
#include "random.h"
#include "reloads.h"
#include "replicas.h"
#include "scene.h"
#include "timeline.h"
#include "verdict.h"

/* A write reaches its server only when the others have moved the item away. */
static void play_slow_write(void)
{
    uint64_t duration = 7 * setup.lease;
    reload_with_other_servers();
    if (one_in(3))
        await_stage(MAP_LEARNING);
    else
        run_leases(1);
    actors_replace_all(~0U);
    if (!catch_command(KIND_WRITE | KIND_DELETE, 0, duration))
        return;
    uint64_t lands = now() + duration;
    bool changes_back = one_in(2);
    uint64_t wakes = freeze_sender(duration + (changes_back ? 10 * setup.lease : 5 * MILLISECOND));
    run_until(lands - setup.lease / 4);
    read_everywhere();
    if (changes_back)
        reload_previous();
    watch_sender_wake(wakes);
}

/* The leader lists or deletes old copies, and wakes when that server has the live items. */
static void play_frozen_cleaner(void)
{
    bool sweeps = setup.timeout < SECOND; /* or its copy lock would hold up the others */
    reload_with_other_servers();
    if (sweeps)
        await_stage(MAP_MOVING);
    uint64_t duration = (sweeps ? 14 : 9) * setup.lease;
    unsigned kinds = one_in(2) ? KIND_TOKEN_DELETE | KIND_DELETE
                     : sweeps  ? KIND_LOOK
                               : KIND_LISTING;
    if (!catch_command(kinds,
                       kinds == KIND_LOOK ? random_below(6)
                       : sweeps           ? random_below(3)
                                          : 0,
                       duration))
        return;
    uint64_t lands = now() + duration;
    proxies_freeze(scene.caught.process, ~0U, duration + 5 * MILLISECOND);
    if (sweeps)
        reload_previous();
    run_until(lands - setup.lease / 2);
    write_through(the_others());
    run_until(lands + setup.lease / 4);
    if (sweeps) { /* a read would find the item on the other replica */
        proxies_await_rest();
        replicas_check();
    }
}

/*
 * A change is taken back when the leader has begun it, but its new server has yet to get the map.
 */
static void play_withdrawn_change(void)
{
    reload_with_other_servers();
    if (!catch_command(KIND_MAP_ADD, 0, setup.lease / 8))
        return;
    history_add_delay(~0U, setup.lease);
    reload_previous();
    await_stage(MAP_SWITCHING);
    if (history.outage_count > 0)
        verdict_fail(NULL, "a server that is well has been taken out");
}

/* A claim reaches one server late, and has to stand there too. */
static void play_late_claim(void)
{
    uint64_t duration = setup.lease * 15 / 16;
    reload_with_other_servers();
    if (!catch_command(KIND_MAP_STORE, 0, duration))
        return;
    history_add_delay(~0U, 4 * setup.lease);
    scheduler_run_for(duration + setup.lease * 15 / 16);
    if (history.stage != MAP_STABLE)
        verdict_fail(NULL, "a step has come before its claim has stood on every server");
}

/* A proxy has a delayed flush to post when the other's claim has nearly stood. */
static void play_amendment_under_claim(void)
{
    reload_with_other_servers();
    await_stage(MAP_LEARNING);
    scheduler_run_for(setup.lease / 16);
    if (!catch_command(KIND_MAP_STORE, 0, 0))
        return;
    unsigned other = 1 - scene.caught.process;
    uint64_t began = now();
    scheduler_run_for(setup.lease * 3 / 4);
    size_t first = history.operation_count;
    actors_flush_through(other);
    run_until(began + setup.lease * 3 / 2);
    /* A flush that has run has taken the claim with it. */
    bool is_delayed = false;
    for (size_t id = first; id < history.operation_count; id++)
        is_delayed |= is_delayed_flush(history.operations[id]) &&
                      (uint64_t)history.operations[id]->lifetime >= 2 * SECOND;
    if (is_delayed && history.stage == MAP_LEARNING && history.life_count == setup.proxy_count)
        verdict_fail(NULL, "an amendment has made a claim stand anew");
}

/* The old copies get new tokens between their listing and their deletion. */
static void play_renewed_tokens(void)
{
    reload_with_other_servers();
    if (catch_command(KIND_TOKEN_DELETE, 0, 1))
        fault_renew_tokens(scene.caught.server);
    await_stage(MAP_MOVING);
}

static void play_stages(void)
{
    reload_with_other_servers();
    for (unsigned i = 0; i < 5; i++)
        lag_behind_next_map();
}

/* A claim reaches one server, and its proxy dies. The other amends the map without that server. */
static void play_hidden_claim(void)
{
    reload_with_other_servers();
    if (!catch_command(KIND_MAP_STORE, 0, 0))
        return;
    unsigned claimer = scene.caught.process;
    for (unsigned server = 0; server < SERVER_COUNT; server++)
        if (history.servers >> server & 1)
            fault_shut_out(server == scene.caught.server ? the_others() : 1U << claimer, server,
                           setup.lease / 8);
    scheduler_run_for(1);
    proxies_come_or_go(claimer);
    write_through(the_others());
    const struct life *other = history_life_of(1 - claimer);
    if (other->from == RUN_START && other->until == NEVER) /* a reload may be a restart */
        check_lease_is_kept(1 - claimer, 3);
}

/* All servers are full when a claim is to be withdrawn. The next change waits for their room. */
static void play_claim_on_full_servers(void)
{
    unsigned servers = setup.placement.pools[0].nodes;
    reload_with_other_servers();
    if (!catch_command(KIND_MAP_STORE, 0, 0))
        return;
    scheduler_run_for(setup.lease / 8);
    for (; servers; servers &= servers - 1)
        fault_strike_with(machine_fill_up, (unsigned)__builtin_ctz(servers), 3 * setup.lease);
    reload_previous();
    scheduler_run_for(setup.lease / 2);
    reload_with_other_servers();
    run_until(faults_end());
    proxies_await_rest();
}

/* A start finds a server with an old map, while those with the newest await their alias check. */
static void play_late_admission(void)
{
    unsigned server = any_home();
    /* It is then another process than the rest, and is admitted without a comparison. */
    fault_strike_with(machine_restart, server, MILLISECOND);
    proxies_await_rest();
    fault_shut_out(1, server, 12 * setup.lease);
    reload_with_other_distribution(0);
    write_through(1);
    run_until(faults_end() - MILLISECOND);
    proxies_freeze(0, ~0U, 2 * MILLISECOND);
    run_until(faults_end());
    proxies_come_or_go(0);
    if (catch_command(KIND_ALIAS_CHECK, 0, 2 * setup.lease))
        history_add_delay(~0U, 3 * setup.lease);
    run_leases(3);
    actors_connect();
}

/*
 * While all old servers are away, a claim goes to the new ones. It is still there for the change.
 */
static void play_claim_on_new_servers(void)
{
    unsigned before = setup.placement.pools[0].nodes;
    reload_with_other_servers();
    if (!catch_command(KIND_MAP_STORE, 0, 0))
        return;
    scheduler_run_for(random_between(setup.lease / 8, setup.lease / 2));
    for (; before; before &= before - 1)
        fault_shut_out(~0U, (unsigned)__builtin_ctz(before),
                       random_between(setup.lease, 2 * setup.lease));
    write_through(~0U);
    proxies_await_rest();
}

/* A change is forced though its new servers are down. They come up with old copies. */
static void play_forced_change(void)
{
    unsigned before = setup.placement.pools[0].nodes;
    reload_with_other_servers();
    for (unsigned added = setup.placement.pools[0].nodes & ~before; added; added &= added - 1)
        fault_shut_out(~0U, (unsigned)__builtin_ctz(added), 8 * setup.lease);
    run_leases(2);
    proxies_force(0);
    proxies_force(1);
    run_until(faults_end() + PROBE_TIME + 3 * setup.lease);
}

const struct script scripts_of_changes[] = {
    {"slow-write", play_slow_write, HAZARD_CHANGES | HAZARD_FREEZES, 1, 2, .timeout = LONG},
    {"frozen-cleaner", play_frozen_cleaner, HAZARD_CHANGES | HAZARD_FREEZES, 1, 1, .timeout = LONG},
    {"frozen-sweeper", play_frozen_cleaner, HAZARD_CHANGES | HAZARD_FREEZES, 2, 2,
     .timeout = SHORT},
    {"withdrawn-change", play_withdrawn_change, HAZARD_CHANGES, 1, 1, .timeout = LONG,
     .is_alone = true},
    {"late-claim", play_late_claim, HAZARD_CHANGES, 1, 1, .timeout = LONG, .is_alone = true},
    {"amendment-under-claim", play_amendment_under_claim, HAZARD_CHANGES | HAZARD_FLUSHES, 1, 1,
     .timeout = SHORT, .lease = SECOND},
    {"renewed-tokens", play_renewed_tokens, HAZARD_CHANGES, 1, 1, .timeout = 0},
    {"stages", play_stages, HAZARD_CHANGES | HAZARD_FREEZES, 1, 1, .timeout = 0},
    {"hidden-claim", play_hidden_claim,
     HAZARD_CHANGES | HAZARD_PARTITIONS | HAZARD_KILLS | HAZARD_FULL_RECORDS, 1, 1,
     .timeout = SHORT, .lease = SECOND, .record_bytes = 1, .key_count = 4, .fewest_servers = 3},
    {"claim-on-full-servers", play_claim_on_full_servers, HAZARD_CHANGES | HAZARD_OUTAGES, 1, 1,
     .timeout = SHORT, .is_alone = true},
    {"late-admission", play_late_admission, HAZARD_CHANGES | HAZARD_OUTAGES | HAZARD_KILLS, 2, 2,
     .timeout = SHORT, .fewest_servers = 3, .is_alone = true},
    {"claim-on-new-servers", play_claim_on_new_servers, HAZARD_CHANGES | HAZARD_OUTAGES, 1, 1,
     .timeout = SHORT, .lease = SECOND, .is_alone = true},
    {"forced-change", play_forced_change, HAZARD_OUTAGES | HAZARD_CHANGES, 1, 1, .timeout = SHORT},
    {0},
};
