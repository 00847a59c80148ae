#include "scene.h"

#include <sys/param.h>

#include "actors.h"
#include "daemon.h"
#include "globals.h"
#include "proxies.h"
#include "random.h"
#include "threads.h"
#include "verdict.h"

enum { SLOW_COMMANDS = 8 };

WORLD struct scene scene;

void run_leases(unsigned count)
{
    scheduler_run_for(count * setup.lease);
}

void run_until(uint64_t instant)
{
    scheduler_run_for(instant - MIN(instant, now()));
}

void read_everywhere(void)
{
    actors_compare_notes(true);
    scheduler_run_for(10 * MILLISECOND);
}

void write_through(unsigned processes)
{
    actors_replace_all(processes);
    scheduler_run_for(10 * MILLISECOND);
}

static bool is_at_stage(void)
{
    return history.stage == scene.awaited;
}

void await_stage(enum map_stage stage)
{
    scene.awaited = stage;
    scheduler_run_until(is_at_stage, 12 * setup.lease);
}

unsigned any_home(void)
{
    unsigned homes = history.keys[random_below(setup.key_count)].homes;
    return pick_server(homes ? homes : setup.placement.pools[0].nodes);
}

static uint64_t on_caught(const struct moment *moment)
{
    scene.caught = *moment;
    scene.has_caught = true;
    return scene.hold;
}

static bool has_caught(void)
{
    return scene.has_caught;
}

bool catch_command(unsigned kinds, unsigned skipped, uint64_t hold)
{
    scene.has_caught = false;
    scene.hold = hold;
    aim_for(kinds, skipped, on_caught);
    scheduler_run_until(has_caught, 8 * setup.lease);
    aim_for(0, 0, NULL);
    return scene.has_caught;
}

unsigned the_others(void)
{
    return ~(1U << scene.caught.process);
}

uint64_t freeze_sender(uint64_t duration)
{
    proxies_freeze(scene.caught.process, one_in(2) ? thread_bit(scene.caught.thread) : ~0U,
                   duration);
    return now() + duration;
}

static uint64_t on_slow_command(const struct moment *moment)
{
    bool is_slow = moment->thread == scene.caught.thread;
    if (is_slow) {
        scene.slow_commands--;
        history_add_delay(~0U, 2 * SLOW_COMMAND);
        actors_compare_notes(true);
    }
    if (scene.slow_commands > 0)
        aim_for(KIND_WRITE | KIND_DELETE | KIND_TOKEN_DELETE | KIND_COPY, 0, on_slow_command);
    return is_slow ? SLOW_COMMAND : 0;
}

void watch_sender_wake(uint64_t instant)
{
    run_until(instant - 6 * MILLISECOND);
    scene.slow_commands = SLOW_COMMANDS;
    aim_for(KIND_WRITE | KIND_DELETE | KIND_TOKEN_DELETE | KIND_COPY, 0, on_slow_command);
    scheduler_run_for(50 * MILLISECOND);
    aim_for(0, 0, NULL);
}

bool has_next_map(void)
{
    return history.epoch > scene.epoch;
}

void lag_behind_next_map(void)
{
    scene.epoch = history.epoch;
    if (!scheduler_run_until(has_next_map, 6 * setup.lease))
        return;
    proxies_freeze(1 - history.first_proxy, 1U << (setup.workers + 1), setup.lease / 2);
    scheduler_run_for(MILLISECOND);
    for (unsigned i = 0, writers = (unsigned)ONE_OF(0, 1, 2, 3, 3); i < 3; i++) {
        actors_replace_all(writers & 1);
        actors_replace_all(writers & 2);
        history_add_delay(~0U, 2 * SLOW_COMMAND);
        aim_for(KIND_WRITE | KIND_DELETE, random_below(4), on_caught);
        scene.hold = SLOW_COMMAND;
        scheduler_run_for(10 * MILLISECOND);
        aim_for(0, 0, NULL);
        read_everywhere();
    }
}

void check_lease_is_kept(unsigned process, unsigned leases)
{
    for (unsigned i = 0; i < 8 * leases; i++) {
        scheduler_run_for(setup.lease / 8);
        /* Its janitor may be between the two stores that begin a new term. */
        if (!daemon_has_lease(process))
            scheduler_run_for(MILLISECOND);
        if (!daemon_has_lease(process))
            verdict_fail(NULL, "a claim has cost another proxy its lease");
    }
}
