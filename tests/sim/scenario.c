/*
 * A run is two races (see races.h), or else a few episodes, each one or two faults or reloads.
 * Races need requests in flight, so the clients are roused just before each, and again as a fault
 * ends; in between, time passes cheaply.
 */
#include "scenario.h"

#include "actors.h"
#include "checker.h"
#include "disk.h"
#include "faults.h"
#include "globals.h"
#include "heap.h"
#include "history.h"
#include "promise.h"
#include "proxies.h"
#include "races.h"
#include "random.h"
#include "reloads.h"
#include "requests.h"
#include "scripts.h"
#include "setup.h"
#include "threads.h"

enum { EPISODES_MAX = 7 };
#define PATIENCE (120 * SECOND)

static void rouse(void *context)
{
    (void)context;
    actors_rouse(random_scale(100, 50 * MILLISECOND));
}

static void read_all(void *context)
{
    (void)context;
    actors_read_all();
}

static void store_all(void *context)
{
    (void)context;
    actors_store_all();
}

static bool write_is_under_way(void)
{
    return machines_sent_writes() != 0;
}

static void pause_up_to(uint64_t longest)
{
    scheduler_run_for(random_scale(20, longest));
}

static void await_answers(void)
{
    if (!scheduler_run_until(actors_are_idle, PATIENCE))
        actors_check_answered();
}

static void run_to(uint64_t instant)
{
    if (instant >= now())
        scheduler_run_for(instant - now());
    await_answers();
}

static void flap(void)
{
    reload_with_change();
    for (uint64_t i = random_between(1, 3); i > 0; i--) {
        actors_rouse(MILLISECOND);
        scheduler_run_for(random_between(0, 5 * setup.lease));
        reload_previous();
    }
}

/* The proxy carries out what they had sent all the same. */
static void reconnect(void)
{
    trace_event("the clients leave, and others come");
    actors_disconnect(NEVER);
    actors_connect();
}

static void compare_notes(void *context)
{
    (void)context;
    actors_compare_notes(true);
}

static void come_or_go(void *context)
{
    proxies_come_or_go(*(const unsigned *)context);
}

static void change(void)
{
    if (one_in(5))
        flap();
    else if (setup_is_group() && one_in(8))
        reload_with_rivals();
    else
        reload_with_change();
}

/* What matters may happen at any time in the trouble, and just after it. */
static void see_through(uint64_t duration, unsigned *victim)
{
    after(random_between(0, duration), rouse, NULL);
    after(duration, rouse, NULL);
    if (one_in(2))
        actors_keep_busy(duration);
    if (setup_has(HAZARD_STOPS | HAZARD_KILLS) && one_in(3))
        after(random_between(duration / 2, duration), come_or_go, victim);
    after(random_between(0, duration), store_all, NULL);
    after(random_between(0, duration), read_all, NULL);
    after(duration + random_scale(MILLISECOND, 200 * MILLISECOND), compare_notes, NULL);
    after(duration + random_scale(20 * MILLISECOND, 4 * SECOND), read_all, NULL);
    if (setup_has(HAZARD_CHANGES) && one_in(3))
        change();
    if (one_in(3))
        scheduler_run_for(duration);
}

static unsigned all_threads_or_one(void)
{
    return one_in(2) ? ~0U : 1U << random_below(setup.workers + 2);
}

/* It wakes to reads that were sent after the others had changed the placement and every value. */
static void sleep_through_change(unsigned victim)
{
    uint64_t duration = random_between(5, 9) * setup.lease;
    proxies_freeze(victim, all_threads_or_one(), duration);
    reload_with_change();
    after(duration - setup.lease / 2, store_all, NULL);
    after(duration - 2 * MILLISECOND, compare_notes, NULL);
    scheduler_run_for(duration);
}

static void freeze(unsigned *victim)
{
    uint64_t duration = random_scale(setup.lease / 4, 8 * setup.lease);
    if (setup_is_group() && setup_has(HAZARD_CHANGES) && one_in(2)) {
        await_answers();
        sleep_through_change(*victim);
    } else {
        proxies_freeze(*victim, all_threads_or_one(), duration);
        see_through(duration, victim);
    }
}

static void upset(void)
{
    unsigned *victim = arena_take(sizeof *victim);
    *victim = random_below(setup.proxy_count);
    if (setup_has(HAZARD_STOPS | HAZARD_KILLS) && one_in(4))
        proxies_come_or_go(*victim);
    else if (one_in(60))
        reconnect();
    else if (setup_has(HAZARD_NAMES) && one_in(4))
        fault_move_name();
    else if (setup_has(HAZARD_EVICTIONS) && one_in(8))
        fault_evict_own_items(random_below(1U << SERVER_COUNT));
    else if (setup_has(HAZARD_FREEZES) && one_in(3))
        freeze(victim);
    else if (setup_has(HAZARD_PARTITIONS) && one_in(3))
        see_through(fault_partition(*victim), victim);
    else if (setup_has(HAZARD_OUTAGES) && one_in(2))
        see_through(fault_strike(), victim);
    else if (setup_has(HAZARD_CHANGES))
        change();
    else
        actors_keep_busy(100 * MILLISECOND);
}

static void start_traffic(void)
{
    actors_rouse(MILLISECOND);
    pause_up_to(3 * MILLISECOND);
    if (!one_in(4))
        scheduler_run_until(write_is_under_way, 3 * MILLISECOND);
}

static void play_episode(void)
{
    start_traffic();
    upset();
    if (one_in(3)) {
        pause_up_to(20 * MILLISECOND);
        upset();
    }
    if (one_in(2))
        rouse(NULL);
    if (one_in(2))
        after(random_between(0, 4 * setup.lease), store_all, NULL);
    scheduler_run_for(one_in(2) ? random_scale(100, SECOND) : random_between(0, 6 * setup.lease));
    if (one_in(4))
        actors_read_all();
    else if (setup_is_group())
        actors_compare_notes(false);
}

static void read_everything(void)
{
    await_answers();
    actors_read_all();
    await_answers();
}

static void come_to_rest(void)
{
    run_to(faults_end());
    proxies_await_rest();
    promise_start_afresh();
}

/* The first owners may still have their copies. */
static void roll_back(void)
{
    actors_quieten();
    actors_store_all();
    await_answers();
    if (!reload_first())
        return;
    come_to_rest();
    read_everything();
}

static void wind_down(void)
{
    come_to_rest();
    read_everything();
    if (one_in(2))
        roll_back();
    fault_thin_replicas();
    read_everything();
}

static void play_episodes(void)
{
    if (one_in(3))
        actors_quieten();
    actors_store_all();
    for (uint64_t i = random_between(2, EPISODES_MAX); i > 0 && !verdict_so_far()->failed; i--)
        play_episode();
    if (one_in(16))
        start_traffic(); /* the proxy is stopped in the thick of it */
    else
        wind_down();
}

static void play_races(void)
{
    races_prepare();
    if (setup.script) {
        scripts_play();
        return;
    }
    races_play();
    races_play();
    if (one_in(4)) {
        come_to_rest();
        fault_thin_replicas();
        read_everything();
    }
}

void scenario_prepare(void)
{
    arena_prepare();
    heap_prepare();
    threads_prepare();
    globals_save();
}

const char *scenario_script(uint64_t seed, unsigned hazards)
{
    random_seed(seed);
    setup_pick(hazards);
    scripts_pick(hazards);
    const char *name = scripts_name();
    globals_reset_world();
    return name;
}

struct verdict scenario_run(uint64_t seed, unsigned hazards, struct trace_request trace)
{
    random_seed(seed);
    trace_start(trace);
    scheduler_start();
    setup_pick(hazards);
    scripts_pick(hazards);
    history_start();
    requests_start();
    network_start();
    machines_start(setup.without_meta);
    promise_start_afresh();
    trace_event("bytes for records: %zu; servers without meta commands: %#x", setup.record_bytes,
                setup.without_meta);
    if (setup.has_state_dir)
        disk_mount();
    proxies_start();
    if (setup_has(HAZARD_RACES))
        play_races();
    else
        play_episodes();
    actors_disconnect(NEVER);
    actors_spread(0);
    checker_judge();
    if (!verdict_so_far()->failed)
        proxies_stop();

    struct verdict verdict = *verdict_so_far();
    disk_unmount();
    threads_kill();
    heap_close();
    globals_reset_world();
    return verdict;
}
