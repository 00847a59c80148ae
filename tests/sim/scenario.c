/*
 * A run is a few episodes, each one or two faults or reloads. Races need requests in flight, so the
 * clients are roused just before each, and again as a fault ends; in between, time passes cheaply.
 */
#include "scenario.h"

#include "actors.h"
#include "checker.h"
#include "disk.h"
#include "faults.h"
#include "finale.h"
#include "globals.h"
#include "heap.h"
#include "history.h"
#include "leeway.h"
#include "members.h"
#include "proxy.h"
#include "random.h"
#include "reloads.h"
#include "requests.h"
#include "setup.h"
#include "threads.h"

enum { EPISODES_MAX = 10, GROUP_EPISODES_MAX = 6 };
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

static void strike(void)
{
    uint64_t duration = fault_strike();
    after(random_between(0, duration), rouse, NULL);
    after(duration, rouse, NULL);
    after(duration + random_scale(MILLISECOND, 2 * SECOND), one_in(2) ? read_all : rouse, NULL);
}

static void flap(void)
{
    reload_with_change();
    for (uint64_t i = random_between(1, 3); i > 0; i--) {
        actors_rouse(MILLISECOND);
        pause_up_to(SECOND);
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

static void stir(void *context)
{
    (void)context;
    threads_stir(fault_aftermath() / 2);
}

static void come_or_go(void *context)
{
    members_come_or_go(*(const unsigned *)context);
}

/*
 * What matters may happen at any time in a group's trouble, and just after it. Trouble that runs
 * into more trouble earns much leeway, so it is often left to run its course.
 */
static void see_through(uint64_t duration, unsigned *victim)
{
    after(duration, stir, NULL);
    actors_keep_busy(one_in(2) ? duration : duration / 4);
    if (setup.has_crashes && one_in(2))
        after(random_between(duration / 2, duration), come_or_go, victim);
    after(random_between(0, duration), read_all, NULL);
    after(duration + random_scale(MILLISECOND, 200 * MILLISECOND), compare_notes, NULL);
    after(duration + random_scale(20 * MILLISECOND, 4 * SECOND), read_all, NULL);
    if (one_in(3))
        return;
    if (setup.has_changes && (duration > 20 * SECOND || one_in(2)))
        reload_with_change();
    scheduler_run_for(duration);
    run_to(leeway_end());
    compare_notes(NULL);
    await_answers();
}

static void upset_group(void)
{
    unsigned *victim = arena_take(sizeof *victim);
    *victim = random_below(setup.proxy_count);
    if (setup.has_crashes && one_in(4))
        members_come_or_go(*victim);
    else if (setup_has(HAZARDS_OF_ETCD) && one_in(5))
        see_through(members_trouble_etcd(), victim);
    else if (setup_has(HAZARD_PARTITIONS) && one_in(3))
        see_through(fault_partition(*victim), victim);
    else if (setup.has_faults && one_in(2))
        see_through(fault_strike(), victim);
    else if (setup.has_changes && one_in(6))
        (one_in(2) ? reload_with_rivals : flap)();
    else if (setup.has_changes)
        reload_with_change();
    else
        actors_keep_busy(100 * MILLISECOND);
}

static void upset(void)
{
    if (setup_is_group())
        upset_group();
    else if (setup.has_crashes && one_in(4))
        fault_crash_proxy();
    else if (one_in(60))
        reconnect();
    else if (setup.has_name && one_in(4))
        fault_move_name();
    else if (setup.has_faults && one_in(2))
        strike();
    else if (setup.has_changes && one_in(5))
        flap();
    else if (setup.has_changes && !one_in(4))
        reload_with_change();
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
    scheduler_run_for(one_in(2) ? random_scale(100, SECOND) : random_between(0, 2 * SECOND));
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

static void wind_down(void)
{
    run_to(faults_end());
    if (!scheduler_run_until(proxy_is_settled, PATIENCE))
        verdict_fail(NULL, "records, a hand-over or an old snapshot remain long after all is well");
    read_everything();
}

static void wind_down_group(void)
{
    run_to(faults_end());
    run_to(leeway_end());
    members_await_rest();
    read_everything();
    finale_try_files();
    read_everything();
    finale_thin_replicas();
    read_everything();
}

void scenario_prepare(void)
{
    arena_prepare();
    heap_prepare();
    threads_prepare();
    globals_save();
}

struct verdict scenario_run(uint64_t seed, unsigned hazards, struct trace_request trace)
{
    random_seed(seed);
    trace_start(trace);
    scheduler_start();
    setup_pick(hazards);
    history_start();
    requests_start();
    network_start();
    machines_start(setup.without_meta);
    trace_event("bytes for records: %zu; servers without meta commands: %#x", setup.record_bytes,
                setup.without_meta);
    if (setup.has_state_dir)
        disk_mount();
    reloads_start();
    actors_connect();

    for (uint64_t i = random_between(3, hazards ? GROUP_EPISODES_MAX : EPISODES_MAX);
         i > 0 && !verdict_so_far()->failed; i--)
        play_episode();
    if (one_in(16))
        start_traffic(); /* the proxy is stopped in the thick of it */
    else
        (setup_is_group() ? wind_down_group : wind_down)();
    actors_disconnect(NEVER);
    if (setup_is_group())
        leeway_grant();
    checker_judge();
    if (!verdict_so_far()->failed)
        (setup_is_group() ? members_stop : proxy_stop)();

    struct verdict verdict = *verdict_so_far();
    disk_unmount();
    threads_kill();
    heap_close();
    globals_reset_all();
    return verdict;
}
